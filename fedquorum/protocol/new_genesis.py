"""Make the genesis of a new run, with the state that its first round starts from."""

from collections.abc import Sequence
from pathlib import Path

from fedquorum.config.rules import Rules
from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.genesis import Genesis, Member
from fedquorum.protocol.parts.allocation import reallocate
from fedquorum.protocol.parts.catalogue import spelling
from fedquorum.protocol.parts.tally import Tally
from fedquorum.protocol.settlement import open_round
from fedquorum.protocol.strategy import assemble, resolve
from fedquorum.protocol.weights import Layout
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.seeds import derive_seed


def make_genesis(
    config: Config,
    *,
    members: Sequence[Member],
    layout: Layout,
    model: Hash,
    frozen: Hash | None,
    contracts: Hash,
    created: int,
) -> Genesis:
    if len(members) != config.nodes:
        raise InputError(f"nodes is {config.nodes}, but there are {len(members)} members")
    parts, rules, code = resolve(config)
    strategy = assemble(parts, rules, code, Path(config.parts.file) if config.parts.file else None)
    count = len(members)
    equal = reallocate([1] * count, {}, rules)
    shares = _unequal_shares(config, rules) if rules.first_shares == "unequal" else equal
    tally = Tally(1, config.seed, rules, members, (1,) * count, shares, memory={})
    tally.reputations = strategy.reputation(tally)
    return Genesis(
        created=created,
        members=tuple(members),
        validators=config.validators,
        rounds=config.rounds,
        seed=config.seed,
        strategy=spelling(config.strategy),
        parts=parts,
        parts_code=code,
        rules=rules,
        training=config.training,
        resources=config.resources,
        layout=layout,
        frozen=frozen,
        contracts=contracts,
        start=open_round(strategy, tally, equal, model, previous_model=None, barren_rounds=0),
    )


def _unequal_shares(config: Config, rules: Rules) -> tuple[int, ...]:
    """Random shares, of which the largest is at most four times the smallest."""
    lots = (derive_seed(config.seed, "first shares", 0, device) for device in range(config.nodes))
    return reallocate([ONE + lot % (3 * ONE) for lot in lots], {}, rules)
