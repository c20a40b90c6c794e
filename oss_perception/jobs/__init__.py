"""Whole jobs, which put the parts together. The commands are thin wrappers of these."""
