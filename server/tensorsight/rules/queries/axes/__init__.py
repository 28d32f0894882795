"""Knows which axis is which, through the ops of a graph and whatever their sizes are."""
