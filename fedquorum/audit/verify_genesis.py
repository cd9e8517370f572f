"""That the genesis is the expected one, and that its first state follows from its rules."""

from fedquorum.chain.spec import ChainSpec
from fedquorum.errors import RuleError
from fedquorum.protocol.differences import check_same
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.new_genesis import first_state
from fedquorum.protocol.records import Settlement
from fedquorum.protocol.strategy import Strategy


def check_identity(spec: ChainSpec, pinned: str | None) -> None:
    """In format 1, the hash of an extension pins all that it carries on."""
    if pinned is not None and pinned not in spec.hashes:
        raise RuleError(f"the genesis is {spec.hash}, and not the expected {pinned}")
    if spec.eras and spec.eras[0].extends:
        raise RuleError("the first genesis carries on another, which is not here")


def check_start(genesis: Genesis, strategy: Strategy) -> None:
    rules, members = genesis.rules, genesis.members
    again = first_state(
        strategy, rules, genesis.constants, members, genesis.seed, genesis.start.model
    )
    check_same(Settlement((), genesis.start), Settlement((), again), members)
