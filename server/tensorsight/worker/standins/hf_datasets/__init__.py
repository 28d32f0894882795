"""Hugging Face `datasets` in a trace: the user's cache is found, and what is not in it is cheap and seen."""
