"""Measure a grader against labels."""
