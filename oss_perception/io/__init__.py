"""Frames, labels and detections, in and out."""
