"""That every copy holds the same certified blocks, and stores what executing them gives."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from fedquorum.audit.findings import Fault, FaultError, checking
from fedquorum.audit.source import FolderSource, Source, Topics
from fedquorum.chain.blocks import Certified, round_of
from fedquorum.chain.execution import Execution
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.chain.validity import check_link
from fedquorum.contracts.bindings import Log, word
from fedquorum.errors import RuleError
from fedquorum.node.folder import NodeFolder, RunFolder


@dataclass(frozen=True)
class Copy:
    source: Source
    height: int
    """When the audit began; a run that is going adds more."""
    executes: bool
    """Validators store what the EVM gave, and devices only the blocks."""
    folder: NodeFolder | None = None


def open_copies(run: RunFolder, stack: ExitStack) -> list[Copy]:
    """Every node's chain, in member order."""
    copies, validators = [], run.validators()
    # Devices first, so that in a run that is going none seems to be ahead of all validators.
    for folder in reversed(run.nodes()):
        if folder.chain.exists():
            with checking("store", copy=str(folder.chain)):
                store = stack.enter_context(Store(folder.chain, read_only=True))
                executes = folder in validators
                copies.append(Copy(FolderSource(run, store), store.height, executes, folder))
    return copies[::-1]


def agreed_block(copies: Sequence[Copy], ledger: Ledger) -> Certified:
    """The ledger's next block. Copies may hold different certificates for it."""
    height, agreed = ledger.height, None
    for copy in copies:
        name = copy.source.name
        with checking("block", round_of(height), copy=name):
            certified = copy.source.block(height)
        if certified == agreed:
            continue
        with checking("link", round_of(height), copy=name):
            check_link(ledger, certified.block)
        with checking("certificate", round_of(height), copy=name):
            ledger.spec.check_certificate(certified)
        with checking("proposer", round_of(height), copy=name):
            _check_turn(certified, ledger)
        agreed = agreed or certified
        if certified.block != agreed.block:
            message = f"a quorum signed both it and another block {height}: the chain has forked"
            raise FaultError(Fault("fork", message, round_of(height), copy=name))
    assert agreed
    return agreed


def _check_turn(certified: Certified, ledger: Ledger) -> None:
    """A block that was prepared in one view may commit in a later one."""
    spec, proposer = ledger.spec, certified.block.proposer
    if proposer not in ledger.leaders[: certified.commits[0].view + 1]:
        raise RuleError(f"it was not the turn of {spec.name(proposer)} to propose it")


def check_stored(copy: Copy, spec: ChainSpec, height: int, execution: Execution) -> None:
    """No signature covers these, and yet `history` and JSON-RPC answer from them."""
    source, number = copy.source, round_of(height)
    members = spec.genesis.members
    kinds = sorted({log.topics[0] for log in execution.logs})
    devices = [word(device) for device in range(len(members))]
    # Each of these filters is answered from an index of its own.
    filters: list[Topics] = [[], [kinds], [[], [word(number), word(number + 1)]], [[], [], devices]]
    for topics in filters:
        expected = [log for log in execution.logs if len(log.topics) >= len(topics)]
        with checking("logs", number, copy=source.name):
            stored = source.logs(height, height, topics)
        if stored != expected:
            device = _device_of_difference(stored, expected)
            message = f"the stored events of block {height} are not those that it emits"
            name = None if device is None else members[device].name
            raise FaultError(Fault("logs", message, number, name, source.name))
    if isinstance(source, FolderSource):
        _check_evm_data(source.store, height, execution)


def check_nothing_else(copy: Copy) -> None:
    """Events and EVM headers can be stored for heights that have no block, or emit nothing."""
    source = copy.source
    with checking("logs", copy=source.name):
        if source.store.has_strays() if isinstance(source, FolderSource) else source.logs(0, 0):
            raise RuleError("it holds events or EVM headers that belong to no block")


def _device_of_difference(stored: Sequence[Log], expected: Sequence[Log]) -> int | None:
    held = set(stored)
    lost = next((log for log in expected if log not in held), None)
    return int.from_bytes(lost.topics[2]) if lost and len(lost.topics) > 2 else None


def _check_evm_data(store: Store, height: int, execution: Execution) -> None:
    block_hash, transaction_hash = bytes.fromhex(execution.block_hash), execution.transaction_hash
    with checking("header", round_of(height), copy=store.name):
        if (
            store.header(height) != execution.header
            or store.evm_hashes(height) != (block_hash, transaction_hash)
            or store.height_of_block(block_hash) != height
            or store.height_of_transaction(transaction_hash) != height
        ):
            raise RuleError(f"the stored EVM header of block {height} is not the executed one")
    with checking("state", round_of(height), copy=store.name):
        if any(store.state_node(key) != node for key, node in execution.writes.items()):
            raise RuleError(f"the stored EVM state after block {height} is not the executed one")
