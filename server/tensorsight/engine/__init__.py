"""The one entry point for front ends: check, trace, facts at a position, verify a fix.

It knows nothing of LSP or of terminals.
"""
