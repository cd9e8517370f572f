"""How the length of an update is limited. A rule returns a factor for each selected update."""

from collections.abc import Callable

from fedquorum.protocol.parts.tally import ByDevice, Part, Tally, ceiling, saturate
from fedquorum.scoring.fixed import ONE, to_fixed

Clipping = Callable[[Tally], ByDevice]


def to_median_norm(tally: Tally) -> ByDevice:
    norms = tally.figures["norm"]
    longest = ceiling(norms.values(), tally.constants.longest_in_medians)
    return {
        device: longest * ONE // norms[device] if norms[device] > longest else ONE
        for device in tally.selected
    }


def to_fixed_norm(tally: Tally) -> ByDevice:
    """Shorten or lengthen every update to `rules.update_norm`, as CGSV does."""
    norms, length = tally.figures["norm"], to_fixed(tally.rules.update_norm)
    return {
        device: saturate(length * ONE // norms[device]) if norms[device] > 0 else ONE
        for device in tally.selected
    }


CLIPPINGS: dict[str, Part[Clipping]] = {
    "none": Part(lambda tally: dict.fromkeys(tally.selected, ONE)),
    "median-norm": Part(to_median_norm, figures=("norm",)),
    "fixed-norm": Part(to_fixed_norm, figures=("norm",)),
}
