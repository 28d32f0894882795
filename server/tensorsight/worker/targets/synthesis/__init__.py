"""Finds arguments and inputs for a class that the user gave no call for."""
