"""Decides whether a fix works, and whether the fixed program still does what its author meant."""
