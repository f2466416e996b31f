"""Grading from Python."""
