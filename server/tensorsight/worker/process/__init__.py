"""The processes of a trace: the warm parent, and the child that it watches over."""
