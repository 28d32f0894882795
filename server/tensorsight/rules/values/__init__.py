"""Faults that show in the values of tensors."""
