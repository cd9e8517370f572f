"""Every method as a named choice of parts and rules."""

from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from fedquorum.config.rules import Parts, Rules


@dataclass(frozen=True)
class Preset:
    parts: Parts
    rules: Rules
    invites_half: bool = False
    """For methods that consist in choosing whom to invite. The others invite everybody."""

    def but(self, **changes: Any) -> Preset:
        """A copy with some parts or rules replaced."""
        parts = {key: changes.pop(key) for key in Parts.__struct_fields__ if key in changes}
        return replace(
            self,
            parts=structs.replace(self.parts, **parts),
            rules=structs.replace(self.rules, **changes),
        )


def filled[Settings: (Parts, Rules)](settings: Settings, defaults: Settings) -> Settings:
    """The settings, with each that is unset taken from the defaults."""
    unset = [key for key, value in structs.asdict(settings).items() if value is None]
    return structs.replace(settings, **{key: getattr(defaults, key) for key in unset})


FEDAVG = Preset(
    Parts(
        invitation="random",
        trainer="sgd",
        valuation="none",
        reputation="none",
        ranking="equal",
        selection="all",
        weighting="samples",
        clipping="none",
        combination="mean",
        optimizer="none",
        allocation="equal",
    ),
    # The published methods have no cap, so theirs is one that only wild values reach.
    Rules(
        seats=0.8,
        loss="measured",
        criteria_weights=(5, 3, 1, 1),
        cap=10.0,
        first_shares="equal",
        retention=0.9,
        compression="none",
    ),
)
TV_FEDAVG = FEDAVG.but(
    ranking="topsis-vikor",
    selection="top",
    allocation="score",
    loss="reported",
    first_shares="unequal",
)
SAMPLING = replace(FEDAVG, invites_half=True)
GRADED = SAMPLING.but(invitation="tiers", valuation="accuracy-gtg", weighting="fused")
REPUTED = FEDAVG.but(reputation="total", ranking="reputation", weighting="reputation")

PRESETS: dict[str, Preset] = {
    "quorum": FEDAVG.but(
        valuation="path",
        reputation="merit",
        ranking="topsis-vikor",
        selection="screen",
        weighting="merit",
        clipping="median-norm",
        optimizer="tuned-momentum",
        allocation="score",
        loss="merit",
        cap=1.25,
        seats=1.0,
        compression="int8",
    ),
    "gated": FEDAVG.but(
        valuation="trajectory",
        reputation="credit",
        ranking="topsis-vikor",
        selection="gate",
        weighting="capped-samples",
        clipping="median-norm",
        allocation="score",
        cap=3.0,
        seats=1.0,
    ),
    "fedavg": FEDAVG,
    "fedprox": FEDAVG.but(trainer="fedprox"),
    "scaffold": FEDAVG.but(trainer="scaffold", weighting="equal"),
    "fedavgm": FEDAVG.but(optimizer="momentum"),
    "fedadam": FEDAVG.but(optimizer="adam"),
    "fedyogi": FEDAVG.but(optimizer="yogi"),
    "pfedme": FEDAVG.but(trainer="pfedme"),
    "per-fedavg": FEDAVG.but(trainer="per-fedavg"),
    "tv-fedavg": TV_FEDAVG,
    "tv-fedavg-4411": TV_FEDAVG.but(criteria_weights=(4, 4, 1, 1)),
    "tv-fedavg-6211": TV_FEDAVG.but(criteria_weights=(6, 2, 1, 1)),
    "tv-fedavg-equal-shares": TV_FEDAVG.but(allocation="equal"),
    "tv-fedavg-data-shares": TV_FEDAVG.but(allocation="samples"),
    "topsis": TV_FEDAVG.but(ranking="topsis"),
    "vikor": TV_FEDAVG.but(ranking="vikor"),
    "vikor-topsis": TV_FEDAVG.but(ranking="vikor-topsis"),
    "graded-shapley": GRADED,
    "graded-shapley-grade-only": GRADED.but(valuation="none", weighting="grade"),
    "graded-shapley-value-only": GRADED.but(weighting="value"),
    "graded-shapley-ungraded": FEDAVG.but(valuation="accuracy-gtg", weighting="value"),
    "fedtsv": REPUTED.but(valuation="trajectory-mean"),
    "leave-one-out": REPUTED.but(valuation="leave-one-out"),
    "cgsv": REPUTED.but(
        valuation="aggregate-cosine",
        reputation="normalised-average",
        clipping="fixed-norm",
        retention=0.95,
    ),
    "shapfed": REPUTED.but(trainer="shapfed", valuation="class-cosine", reputation="contribution"),
    "s-fedavg": SAMPLING.but(
        invitation="softmax",
        valuation="accuracy-sampled",
        reputation="average",
        ranking="reputation",
        weighting="equal",
        retention=0.75,
    ),
    "afedsv": SAMPLING.but(
        invitation="importance",
        valuation="accuracy-sampled",
        reputation="scaled-average",
        ranking="reputation",
        weighting="importance",
        retention=0.3,
    ),
    "median": FEDAVG.but(weighting="equal", combination="median"),
    "trimmed-mean": FEDAVG.but(weighting="equal", combination="trimmed-mean"),
    "multi-krum": FEDAVG.but(selection="multi-krum", weighting="equal"),
}
