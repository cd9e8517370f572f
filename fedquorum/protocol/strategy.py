"""A strategy: one part of each kind, chosen by a preset and the config, fixed by the genesis."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from fedquorum.config.rules import Parts, Rules
from fedquorum.config.section import MOST_INVITED
from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.protocol.encoding import Hash, hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.parts.allocation import Allocation
from fedquorum.protocol.parts.catalogue import (
    BUILT_IN,
    Catalogue,
    choose,
    read_source,
    spelling,
    with_own,
)
from fedquorum.protocol.parts.clipping import Clipping
from fedquorum.protocol.parts.combination import Combination
from fedquorum.protocol.parts.invitation import Invitation
from fedquorum.protocol.parts.optimizers import Optimizer
from fedquorum.protocol.parts.presets import PRESETS, filled
from fedquorum.protocol.parts.ranking import Ranking
from fedquorum.protocol.parts.reputation import Reputation
from fedquorum.protocol.parts.selection import Selection
from fedquorum.protocol.parts.tally import Part
from fedquorum.protocol.parts.valuation import Valuation
from fedquorum.protocol.parts.weighting import Weighting

__all__ = ["PRESETS", "Strategy", "assemble", "load_strategy", "resolve"]

# A preset that invites half still invites one device for each tier.
FEWEST_INVITED = 3


@dataclass(frozen=True)
class Strategy:
    figures: tuple[str, ...]
    """The names of the figures that validators must attest; there may be none."""
    needs_grades: bool
    tunes_momentum: bool
    invitation: Invitation
    trainer: str
    valuation: Valuation
    reputation: Reputation
    ranking: Ranking
    selection: Selection
    weighting: Weighting
    clipping: Clipping
    combination: Combination
    optimizer: Optimizer | None
    allocation: Allocation


def resolve(config: Config) -> tuple[Parts, Rules, Hash | None]:
    """Every part and rule of the config by name and value, and the hash of its file of parts.

    The file's path is left out: it means nothing on another machine.
    """
    catalogue, code = BUILT_IN, None
    if config.parts.file:
        source = read_source(Path(config.parts.file))
        catalogue, code = with_own(source, Path(config.parts.file)), hash_of(source)
        _check_used(catalogue, config.parts)
    preset = choose(catalogue.presets, config.strategy, "strategy")
    is_scaffold = spelling(config.parts.trainer or "") == "scaffold"
    if is_scaffold and preset.parts.optimizer == "tuned-momentum":
        preset = preset.but(optimizer="none")
    parts = filled(config.parts, preset.parts)
    optimizer = _choose_parts(catalogue, parts)["optimizer"].rule
    names = {kind: spelling(getattr(parts, kind)) for kind in catalogue.parts}

    half = min(config.nodes, max(FEWEST_INVITED, -(-config.nodes // 2)))
    invited = config.rules.invited or (half if preset.invites_half else config.nodes)
    if invited > config.nodes:
        raise InputError(f"rules.invited is {invited}, but there are only {config.nodes} nodes")
    if invited > MOST_INVITED:
        raise InputError(f"at most {MOST_INVITED} devices fit in a round; set rules.invited")
    rate = config.rules.server_rate or (optimizer.usual_rate if optimizer else 1.0)
    rules = structs.replace(filled(config.rules, preset.rules), invited=invited, server_rate=rate)
    return Parts(**names), rules, code


def load_strategy(genesis: Genesis, parts_file: Path | None) -> Strategy:
    """The genesis's strategy. `parts_file` is run, so it must come from the user's own config."""
    return assemble(genesis.parts, genesis.rules, genesis.parts_code, parts_file)


def assemble(parts: Parts, rules: Rules, code: Hash | None, parts_file: Path | None) -> Strategy:
    """The strategy for what `resolve` returned, before there is a genesis."""
    catalogue = BUILT_IN
    if code is not None:
        if parts_file is None:
            raise InputError(
                f"this run uses a file of own parts (SHA-256 {code}); set parts.file to your copy"
            )
        source = read_source(parts_file)
        if hash_of(source) != code:
            raise InputError(f"{parts_file} is not this run's file of parts (SHA-256 {code})")
        catalogue = with_own(source, parts_file)
    for key, value in structs.asdict(rules).items():
        if value is None:
            raise InputError(f"the genesis leaves rules.{key} unset")
    chosen = _choose_parts(catalogue, parts)
    figures = {figure for part in chosen.values() for figure in part.figures}
    needs = {need for part in chosen.values() for need in part.needs}
    if "loss" in needs and rules.loss != "reported":
        figures.add("merit" if rules.loss == "merit" else "loss")
    return Strategy(
        figures=tuple(sorted(figures)),
        needs_grades="grades" in needs,
        tunes_momentum="momentum" in chosen["optimizer"].figures,
        **{kind: part.rule for kind, part in chosen.items()},
    )


def _choose_parts(catalogue: Catalogue, parts: Parts) -> dict[str, Part[Any]]:
    chosen = {
        kind: choose(choices, getattr(parts, kind) or "", f"parts.{kind}")
        for kind, choices in catalogue.parts.items()
    }
    for kind, part in chosen.items():
        for need in part.needs:
            if need in chosen and spelling(getattr(parts, need)) == "none":
                raise InputError(
                    f"parts.{kind} = {getattr(parts, kind)} needs a {need}; set parts.{need}"
                )
    # It takes the model's last change for the mean of the devices' changes.
    is_plain = chosen["optimizer"] == catalogue.parts["optimizer"]["none"]
    if chosen["trainer"].rule == "scaffold" and not is_plain:
        raise InputError("the trainer scaffold needs parts.optimizer = none")
    return chosen


def _check_used(catalogue: Catalogue, parts: Parts) -> None:
    """Refuse a file whose parts the user forgot to name, lest the preset run in their place."""
    offered = {
        kind: name
        for kind, choices in catalogue.parts.items()
        for name in choices
        if name not in BUILT_IN.parts[kind]
    }
    if len(catalogue.presets) > len(PRESETS) or any(getattr(parts, kind) for kind in offered):
        return
    if not offered:
        raise InputError(f"{parts.file} defines no part; mark a function with @part(KIND)")
    settings = " or ".join(f"parts.{kind} = {name}" for kind, name in offered.items())
    raise InputError(f"no part of {parts.file} is used; set {settings}")
