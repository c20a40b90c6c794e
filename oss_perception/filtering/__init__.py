"""Failure recognition: which detections to discard under a budget, and the proof that it holds."""
