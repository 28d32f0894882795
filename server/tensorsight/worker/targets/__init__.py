"""Runs what the user asked for: a script, or one module class or function of a file."""
