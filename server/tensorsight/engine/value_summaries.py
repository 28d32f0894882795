"""What a trace saw of a tensor's values, for hovers, `--show` and JSON."""

from __future__ import annotations

from typing import NamedTuple

from tensorsight.core.evidence import Statistics
from tensorsight.core.facts import TensorFacts
from tensorsight.core.source import Span
from tensorsight.core.trace import Trace


class Summary(NamedTuple):
    statistics: Statistics
    gradient_norm: float | None
    is_made_up: bool

    def describe(self) -> str:
        """For example "-1.2 to 3.4, mean 0.1 ± 0.9, 50% zeros"."""
        values = self.statistics
        if values.node.facts.dtype == "bool":
            parts = [f"{_share(1 - values.zeros)} true"]
        elif values.non_finite == 1:
            parts = []
        elif values.lowest == values.highest:
            parts = [
                f"{'all ' * bool(values.node.facts.shape and not values.non_finite)}{_number(values.lowest)}"
            ]
        else:
            parts = [
                f"{_number(values.lowest)} to {_number(values.highest)}",
                f"mean {_number(values.mean)} ± {_number(values.deviation)}",
                *[f"{_share(values.zeros)} zeros"] * bool(values.zeros),
            ]
        parts += [f"{_share(values.non_finite)} NaN or infinite"] * bool(values.non_finite)
        if self.gradient_norm is not None:
            parts.append(f"gradient norm {_number(self.gradient_norm)}")
        return ", ".join(parts) + " (from made-up values)" * self.is_made_up


def summaries(trace: Trace) -> dict[tuple[Span, TensorFacts], Summary]:
    """None for a trace with hollow tensors, whose small ones hold nothing of the program's either."""
    norms = {item.parameter.parameter_id: item.norm for item in trace.evidence.gradient_norms}
    is_made_up = any(what != "amount" for what in trace.made_up)
    return {
        (item.span, item.node.facts): Summary(item, norms.get(item.node.parameter_id), is_made_up)
        for item in ([] if trace.approximate else trace.evidence.statistics)
    }


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def _share(share: float) -> str:
    """Never rounded to none or all."""
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"
