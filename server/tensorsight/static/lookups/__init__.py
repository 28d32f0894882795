"""Searches of other files and installed libraries, which are too slow for a keystroke."""
