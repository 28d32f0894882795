"""Exceptions that no more specific rule explains."""
