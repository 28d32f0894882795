"""From text to a syntax tree, also while the text is half typed."""
