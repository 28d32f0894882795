"""Records what the program does, and changes none of it."""
