"""What is installed for an interpreter, read from the file system. Nothing is run or imported."""

from __future__ import annotations

import glob
import os
import re
import shutil
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.version import Version

# Folders of packages under a prefix, in the order of `sys.path`. `{release}` is a pattern such as "3.11".
_LAYOUTS = (
    "lib/python{release}/site-packages",
    "lib/python{release}t/site-packages",
    "lib64/python{release}/site-packages",
    "lib/pypy{release}/site-packages",
    "Lib/site-packages",
)
_SYSTEM_LAYOUTS = (
    "local/lib/python{release}/dist-packages",
    "local/lib64/python{release}/site-packages",
    "local/lib/python{release}/site-packages",
    "lib/python3/dist-packages",
    *_LAYOUTS,
)
_ANY_RELEASE = "3.*"
_RELEASE = re.compile(r"3\.\d+")
_METADATA_NAME = re.compile(r"(?P<name>.+?)(?:-(?P<version>\d[^-]*).*)?\.(?:dist|egg)-info")
_VERSION_LINE = re.compile(r"""^(?:Version: *|__version__ *(?::[^=\n]*)?= *['"])([^\s'"]+)""", re.MULTILINE)


def site_packages(python: str) -> list[str]:
    """The existing folders that this interpreter imports installed packages from, in its order."""
    return [folder for folder in _candidates(python) if os.path.isdir(folder)]


def installed_version(python: str, package: str) -> Version | None:
    """The version that this interpreter would import, or None if it has none or that cannot be told."""
    for folder in _candidates(python):
        try:
            # Installing or removing a package changes its folder's time, so a server never goes stale.
            stamp = os.stat(folder).st_mtime_ns
        except OSError:
            continue
        if (version := _version_in(folder, stamp, package)) is not None:
            return version
    return None


def _candidates(python: str) -> tuple[str, ...]:
    found = python if os.path.dirname(python) else shutil.which(python)
    return _folders_of(Path(os.path.abspath(found))) if found and os.path.exists(found) else ()


@cache
def _folders_of(python: Path) -> tuple[str, ...]:
    python = behind_pyenv_shim(python, Path.cwd()) or python
    # A virtual environment's interpreter is a link, which must not be followed before this look.
    prefix = _prefix_of(python)
    config = _settings_in(prefix / "pyvenv.cfg")
    real = Path(os.path.realpath(python))
    named = _RELEASE.search(config.get("version") or config.get("version_info") or real.name)
    release = named[0] if named else _ANY_RELEASE
    folders = _matching(prefix, _LAYOUTS, release) if config else []
    if not config or config.get("include-system-site-packages", "").lower() == "true":
        base = _prefix_of(Path(config["home"], "python") if "home" in config else real)
        system = _matching(base, _SYSTEM_LAYOUTS, release)
        folders += _user_sites(release if named else _release_of(base, system)) + system
    distinct: dict[str, str] = {}
    for folder in folders:
        distinct.setdefault(os.path.realpath(folder), folder)
    return tuple(distinct.values())


def _prefix_of(python: Path) -> Path:
    if python.is_dir():
        return python
    return python.parent.parent if python.parent.name.lower() in ("bin", "scripts") else python.parent


def _matching(prefix: Path, layouts: tuple[str, ...], release: str) -> list[str]:
    patterns = (os.path.join(glob.escape(str(prefix)), layout.format(release=release)) for layout in layouts)
    # Longest first: conda links python3.1 to python3.10.
    found = (sorted(glob.glob(pattern), key=len, reverse=True) for pattern in patterns)
    return [os.path.normpath(folder) for folders in found for folder in folders]


def _release_of(prefix: Path, folders: list[str]) -> str | None:
    """For an interpreter whose name does not say: from its folders, or on Windows from its DLL."""
    names = [Path(folder).parent.name for folder in folders]
    names += [f"3.{dll.stem[7:]}" for dll in prefix.glob("python3?*.dll")]
    return next((found[0] for name in names if (found := _RELEASE.search(name))), None)


def _user_sites(release: str | None) -> list[str]:
    if release is None or os.environ.get("PYTHONNOUSERSITE"):
        return []
    base, roaming = os.environ.get("PYTHONUSERBASE"), os.environ.get("APPDATA")
    folders = [
        f"{base or '~/.local'}/lib/python{release}/site-packages",
        f"{base or f'~/Library/Python/{release}'}/lib/python/site-packages",
    ]
    if roaming:
        folders.append(f"{base or f'{roaming}/Python'}/Python{release.replace('.', '')}/site-packages")
    return [os.path.normpath(os.path.expanduser(folder)) for folder in folders]


def behind_pyenv_shim(shim: Path, here: Path) -> Path | None:
    """The interpreter that a shim starts in a folder, or None if this is no shim of pyenv's."""
    if shim.parent.name != "shims":
        return None
    root = shim.parent.parent
    files = [*(up / ".python-version" for up in (here, *here.parents)), root / "version"]
    chosen = os.environ.get("PYENV_VERSION") or next(filter(None, map(_text_of, files)), "")
    for name in chosen.replace(":", " ").split():
        # "3.11" stands for the newest 3.11 that is installed.
        patches = sorted(
            glob.glob(glob.escape(str(root / "versions" / name)) + ".*"), key=lambda at: (len(at), at)
        )
        for folder in (root / "versions" / name, *map(Path, reversed(patches))):
            if (python := folder / "bin" / shim.name).exists():
                return python
    return None


@lru_cache(maxsize=256)
def _version_in(folder: str, stamp: int, package: str) -> Version | None:
    from packaging.version import InvalidVersion, Version

    try:
        entries = os.listdir(folder)
    except OSError:
        return None
    described = [found for entry in entries if (found := _METADATA_NAME.fullmatch(entry))]
    own = [found for found in described if _normalised(found["name"]) == _normalised(package)]
    texts = [found["version"] or _stated_in(Path(folder, found[0], "PKG-INFO")) for found in own]
    # An interrupted upgrade leaves the metadata of both releases, and the package itself knows better.
    texts.insert(0 if len(own) > 1 else len(texts), _stated_in(Path(folder, package, "version.py")))
    for text in texts:
        try:
            return Version(text)
        except InvalidVersion:
            continue
    return None


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _stated_in(path: Path) -> str:
    return found[1] if (found := _VERSION_LINE.search(_text_of(path))) else ""


def _settings_in(path: Path) -> dict[str, str]:
    pairs = (line.partition("=") for line in _text_of(path).splitlines())
    return {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""
