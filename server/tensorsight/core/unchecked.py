"""The sentence that ends a report."""

from __future__ import annotations

from collections.abc import Sequence


def not_checked(parts: Sequence[str]) -> str:
    """Empty if there are none."""
    return f"Not checked: {'; '.join(parts)}." if parts else ""
