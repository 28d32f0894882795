"""Finds the values that a raising line read, and how each came in from the user's code."""
