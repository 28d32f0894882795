"""Patches of torch that record what single ops do not show: layers, loops, loaders, backward and steps."""
