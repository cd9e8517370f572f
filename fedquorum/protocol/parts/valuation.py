"""What each sealed update is worth. A built-in rule takes one of the validators' figures."""

from collections.abc import Callable

from fedquorum.protocol.parts.tally import ByDevice, Part, Tally

Valuation = Callable[[Tally], ByDevice]

VALUE_FIGURES = (
    "path",
    "trajectory",
    "trajectory_mean",
    "accuracy_exact",
    "accuracy_gtg",
    "accuracy_sampled",
    "loss_exact",
    "loss_gtg",
    "loss_sampled",
    "leave_one_out",
    "aggregate_cosine",
    "class_cosine",
)
FIGURES = (
    "loss",
    "norm",
    "copy",
    "stretch",
    "confusion",
    "krum",
    "harm",
    "inversion",
    "trigger",
    "merit",
    "momentum",
    *VALUE_FIGURES,
)
"""Everything that validators can measure."""


def _attested(figure: str) -> Part[Valuation]:
    return Part(lambda tally: tally.figures[figure], figures=(figure,))


VALUATIONS: dict[str, Part[Valuation]] = {
    "none": Part(lambda tally: dict.fromkeys(tally.sealed, 0)),
    **{figure.replace("_", "-"): _attested(figure) for figure in VALUE_FIGURES},
}
