"""Measuring a detector and its policy on labelled frames."""
