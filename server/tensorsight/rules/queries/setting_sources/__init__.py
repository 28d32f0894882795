"""The places outside the code's own flow that may set a value: config files, flags and their defaults."""
