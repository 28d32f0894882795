"""Makes each Python that starts inside the kernel's sandbox join the trace, whatever starts it."""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from tensorsight.worker.base.relaunch import BOOT, joining

_HOOK = "tensorsight_startup"
_SOURCE = """\
import sys
if sys.version_info >= (3, 10) and {boot!r} not in sys.orig_argv:
    import importlib.machinery, types
    boot = types.ModuleType("boot")
    boot.__file__ = {boot!r}
    importlib.machinery.SourceFileLoader("boot", {boot!r}).exec_module(boot)
    boot.load_package()
    from tensorsight.worker.process import startup
    startup.join_if_able({scratch!r})
"""
# It stands before any `sitecustomize` of the user's, which must run all the same.
_SITECUSTOMIZE = """\
import sys
import {hook}
own = sys.modules.pop("sitecustomize")
sys.path[:] = [entry for entry in sys.path if entry != {folder!r}]
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = own
"""


def install(scratch: Path) -> None:
    """Two ways in: a script may replace PYTHONPATH, or activate another environment."""
    folder = scratch / "site"
    folder.mkdir()
    source = _SOURCE.format(boot=BOOT, scratch=str(scratch))
    (folder / f"{_HOOK}.py").write_text(source, "utf-8")
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(hook=_HOOK, folder=str(folder)), "utf-8")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    with suppress(OSError):
        # These go to the overlay. The name sorts last, after the files that may put torch on the path.
        packages = Path(sysconfig.get_path("purelib"))
        (packages / f"{_HOOK}.py").write_text(source, "utf-8")
        (packages / f"~{_HOOK}.pth").write_text(f"import {_HOOK}\n", "utf-8")


def join_if_able(scratch: str) -> None:
    """In the Python that is starting. Without torch it has nothing to trace, and the kernel holds it."""
    command = joining([sys.executable, *sys.orig_argv[1:]], scratch)
    if command and BOOT in command and importlib.util.find_spec("torch"):
        os.execv(sys.executable, command)
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensorsight"]:
        del sys.modules[name]
