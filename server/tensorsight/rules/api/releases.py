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


def surely_has(context: Context, package: str, release: Release | None) -> bool:
    """Whether the project is known to have all that a release brought. A build made ahead of it may not."""
    version = context.version(package)
    if version is None or release is None:
        return False
    return (version.major, version.minor) > release or (
        reached(context, package, release) and not version.is_prerelease
    )


def title(package: str, release: Release) -> str:
    return f"{package} {release[0]}.{release[1]}"
