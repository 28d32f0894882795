"""Shortens training and evaluation loops once a run has used up its time budget."""
