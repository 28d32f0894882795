"""Compares a release with the one that the project has installed."""

from __future__ import annotations

from tensorsight.rules.context import Context

Release = tuple[int, int]


def package_of(name: str) -> str:
    """The package whose releases govern a qualified name. functorch ships with torch."""
    return "torchvision" if name.startswith("torchvision") else "torch"


def reached(context: Context, package: str, release: Release | None) -> bool:
    """Whether the project has this release or a later one. An unknown version counts as the newest."""
    if release is None:
        return False
    version = context.version(package)
    return version is None or (version.major, version.minor) >= release


def title(package: str, release: Release) -> str:
    return f"{package} {release[0]}.{release[1]}"
