"""The abstract values, and the state of one analysis, which the interpreter and the library both work on."""
