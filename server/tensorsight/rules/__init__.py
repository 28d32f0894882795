"""One file per rule: static facts and evidence in, findings and fixes out.

A rule is a pure function. It runs nothing and reads no file but through its `Context`. A large rule is
a package. What rules in different folders share is in `queries/`, `fixes/` and `wording.py`.
"""
