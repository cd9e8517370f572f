"""Make the genesis of a new run, with the state that its first round starts from."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from fedquorum.config.rules import Rules
from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.protocol.constants import NEW_RUN, Constants
from fedquorum.protocol.encoding import PROTOCOL, Hash
from fedquorum.protocol.genesis import Genesis, Member
from fedquorum.protocol.parts.allocation import reallocate
from fedquorum.protocol.parts.catalogue import spelling
from fedquorum.protocol.parts.tally import Tally
from fedquorum.protocol.records import RoundState
from fedquorum.protocol.settlement import open_round
from fedquorum.protocol.strategy import Strategy, assemble, resolve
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
    validators: Sequence[int] | None = None,
    constants: Constants = NEW_RUN,
) -> Genesis:
    """Unless `validators` names them, the first of the config's founders validate."""
    if len(members) != config.nodes:
        raise InputError(f"nodes is {config.nodes}, but there are {len(members)} members")
    parts, rules, code = resolve(config)
    privacy = config.privacy
    strategy = assemble(parts, rules, code, Path(config.parts.file) if config.parts.file else None)
    return Genesis(
        protocol=PROTOCOL,
        created=created,
        members=tuple(members),
        validators=tuple(validators or config.founders[: config.validators]),
        rounds=config.rounds,
        seed=config.seed,
        strategy=spelling(config.strategy),
        parts=parts,
        parts_code=code,
        rules=rules,
        constants=constants,
        training=config.training,
        resources=config.resources,
        layout=layout,
        frozen=frozen,
        contracts=contracts,
        privacy=replace(privacy, rounds=privacy.rounds or config.rounds)
        if privacy.epsilon
        else None,
        invites_all=rules.invited == config.nodes,
        start=first_state(strategy, rules, constants, members, config.seed, model),
    )


def first_state(
    strategy: Strategy,
    rules: Rules,
    constants: Constants,
    members: Sequence[Member],
    seed: int,
    model: Hash,
) -> RoundState:
    count = len(members)
    tally = Tally(1, seed, rules, constants, members, (1,) * count, (), memory={})
    tally.compute_shares = equal = reallocate([1] * count, {}, tally)
    if rules.first_shares == "unequal":
        # The largest is at most four times the smallest.
        lots = (derive_seed(seed, "first shares", 0, device) for device in range(count))
        tally.compute_shares = reallocate([ONE + lot % (3 * ONE) for lot in lots], {}, tally)
    tally.reputations = strategy.reputation(tally)
    return open_round(strategy, tally, equal, model, previous_model=None, barren_rounds=0)
