"""That the genesis is the expected one, and that its first state follows from its rules."""

from pathlib import Path

from msgspec import structs

from fedquorum.chain.spec import ChainSpec
from fedquorum.config.network import Network
from fedquorum.config.settings import Config
from fedquorum.errors import RuleError
from fedquorum.protocol.differences import check_same
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.new_genesis import make_genesis
from fedquorum.protocol.records import Settlement


def check_identity(spec: ChainSpec, pinned: str | None) -> None:
    """The hash of an extension pins all that it carries on."""
    if pinned is not None and pinned not in spec.hashes:
        raise RuleError(f"the genesis is {spec.hash}, and not the expected {pinned}")
    if spec.geneses[0].extends:
        raise RuleError("the first genesis carries on another, which is not here")


def check_start(genesis: Genesis, parts_file: Path | None) -> None:
    """Found the run again. The genesis names every part and rule, so no preset has a say."""
    config = Config(
        nodes=len(genesis.members),
        seed=genesis.seed,
        parts=structs.replace(genesis.parts, file=str(parts_file) if parts_file else None),
        rules=genesis.rules,
        network=Network(validators=genesis.validators),
    )
    again = make_genesis(
        config,
        members=genesis.members,
        layout=genesis.layout,
        model=genesis.start.model,
        frozen=genesis.frozen,
        contracts=genesis.contracts,
        created=genesis.created,
    )
    check_same(Settlement((), genesis.start), Settlement((), again.start), genesis.members)
