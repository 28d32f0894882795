"""The edits that fixes are made of, and the fixes that several rules offer."""
