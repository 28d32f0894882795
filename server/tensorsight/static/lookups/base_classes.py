"""Asks jedi what a library's class derives from.

jedi runs in a short-lived process: one lookup in a large library can take more memory than the
rest of the server, and a process can be given a time limit.
"""

from __future__ import annotations

import glob
import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tensorsight.static.environment import site_packages

_HELPER = Path(__file__).with_name("jedi_process.py")
# jedi keeps every tree that it has parsed.
_QUESTIONS_PER_PROCESS = 40


class BaseFinder:
    """One thread at a time may use this, but any may close it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._asked = 0
        self._closed = False
        self._search_paths: dict[tuple[str, str], tuple[str, ...]] = {}
        self._installed: dict[tuple[str, str, int], str | None] = {}

    def find(self, qualified: str, root: str, python: str) -> str | None:
        parts = qualified.split(".")
        if len(parts) < 2 or not all(map(str.isidentifier, parts)) or parts[0] in sys.stdlib_module_names:
            return None
        if (root, python) not in self._search_paths:
            self._search_paths[root, python] = _search_path(root, python)
        folders = self._search_paths[root, python]
        home = next((folder for folder in folders if _holds(folder, parts[0])), None)
        if home is None:
            return None
        if home not in site_packages(python):
            return self._ask(qualified, folders)
        # Installing a package changes its folder's time; saving a file of the project does not.
        key = (qualified, home, os.stat(home).st_mtime_ns)
        if key not in self._installed:
            self._installed[key] = self._ask(qualified, folders)
        return self._installed[key]

    def forget(self) -> None:
        self._search_paths.clear()

    def rest(self) -> None:
        process, self._process, self._asked = self._process, None, 0
        if process is not None:
            process.kill()
            with suppress(OSError), process:
                pass

    def close(self) -> None:
        self._closed = True
        self.rest()

    def _ask(self, qualified: str, folders: tuple[str, ...]) -> str | None:
        if self._closed:
            return None
        if self._asked >= _QUESTIONS_PER_PROCESS:
            self.rest()
        process = self._process = self._process or _start()
        self._asked += 1
        assert process.stdin and process.stdout
        try:
            process.stdin.write(json.dumps([qualified, folders]).encode() + b"\n")
            process.stdin.flush()
            answer: str | None = json.loads(process.stdout.readline())
        except (OSError, ValueError) as error:
            self.rest()
            if self._closed:
                return None
            # Taken for "no base", this would make the report depend on the machine's load.
            raise TimeoutError("jedi gave no answer in time") from error
        return answer


def _start() -> subprocess.Popen[bytes]:
    """`-I -S` keeps out the working directory, `PYTHONPATH`, `.pth` files and `sitecustomize`."""
    packages = [spec.origin for name in ("parso", "jedi") if (spec := find_spec(name)) and spec.origin]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", str(_HELPER), *packages],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=_HELPER.parent,
    )


def _search_path(root: str, python: str) -> tuple[str, ...]:
    installed = site_packages(python)
    editable = [folder for site in installed for folder in _listed_in(site)]
    return tuple(
        dict.fromkeys(filter(os.path.isdir, [root, *installed, *editable, os.path.join(root, "src")]))
    )


def _listed_in(site: str) -> list[str]:
    """The lines of the `.pth` files, taken as folders. The lines that are code name none."""
    folders = []
    for path in sorted(glob.glob(os.path.join(glob.escape(site), "*.pth"))):
        with suppress(OSError):
            lines = Path(path).read_text("utf-8", "replace").splitlines()
            folders += [os.path.normpath(os.path.join(site, line.strip())) for line in lines]
    return folders


def _holds(folder: str, module: str) -> bool:
    path = os.path.join(folder, module)
    return os.path.isdir(path) or os.path.isfile(f"{path}.py")
