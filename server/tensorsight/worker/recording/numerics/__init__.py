"""Looks at the values of tensors."""
