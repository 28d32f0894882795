"""Stands in for what a program needs and a trace cannot give: data, weights, processes and packages.

No library is imported here. Each is patched if and when the program imports it.
"""
