"""Keeps a traced program from changing the user's files or reaching the network.

There are two guards: the kernel's sandbox, and one made of Python patches for where the system has
none. Both prevent accidents, and neither is meant for hostile code.
"""

from tensorsight.worker.guard.kernel import KernelGuard
from tensorsight.worker.guard.python import PythonGuard
from tensorsight.worker.guard.python.landlock import Landlock, has_landlock
from tensorsight.worker.guard.refusals import Refused

__all__ = ["KernelGuard", "Landlock", "PythonGuard", "Refused", "has_landlock"]
