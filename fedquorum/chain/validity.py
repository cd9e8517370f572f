"""The one rule for whether a block may follow the head of a chain."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from fedquorum.chain.blocks import Block
from fedquorum.chain.execution import Execution
from fedquorum.chain.ledger import Ledger
from fedquorum.errors import BlockError, RuleError
from fedquorum.protocol.amendments import MOST_AMENDMENTS, Amendment, amended, is_own_leaving
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.messages import Kind
from fedquorum.protocol.records import Attestation, Settlement
from fedquorum.protocol.round import Headers, Round, check_header


def validate_block(
    ledger: Ledger, block: Block, this: Round | None = None, execution: Execution | None = None
) -> Execution | None:
    """Raise `BlockError`, or return the block's execution.

    All is checked that the caller has the means for. A validator hands in `this` round with its
    strategy and blobs, and an auditor with those that it has. One that catches up hands in no
    round, and a device has no EVM either: they rely on the certificate for the rest. Whoever has
    executed the block before, as its builder has, hands in that `execution`.
    """
    with _field("link"):
        check_link(ledger, block)
    if ledger.machine is None:
        return None
    this = this or Round(ledger.spec.genesis, ledger.state, None, None)
    with _field("amendment"):
        _check_approvals(ledger, block)
    if block.settlement is None:
        with _field("seal"):
            headers = sealed_headers(ledger, block)
    else:
        headers = ledger.sealed
        with _field("attestations"):
            _check_settlement(ledger, block, block.settlement, this)
    for device, header in headers.items() if this.blobs else ():
        this.check_update(device, header)
    if block.protocol > 1 and block.chain_state != ledger.chain_state_after(block):
        raise BlockError(
            "chain state", "its last round, failed leaders or overdue devices are wrong"
        )
    with _field("execution"):
        execution = execution or ledger.execute(block)
        if execution.state_root != block.state_root:
            raise RuleError("its state root is wrong")
        if execution.block_hash != block.evm_hash:
            raise RuleError("its EVM block hash is wrong")
    return execution


def check_link(ledger: Ledger, block: Block) -> None:
    if block.height != ledger.height or (ledger.finished and not block.approvals):
        raise RuleError(f"it has height {block.height}, which is not the next one")
    if block.parent != ledger.parent:
        raise RuleError("its parent link is wrong")
    if block.protocol < ledger.protocol:
        raise RuleError("it goes back to an earlier protocol")
    if block.proposer not in ledger.spec.validators:
        raise RuleError("its proposer is no validator")
    if (block.settlement is None) != ledger.sealing:
        raise RuleError("it is the wrong kind of block for its height")
    for earlier, era in pairwise(ledger.spec.eras):
        begins = block.height == 2 * earlier.last_round + 1
        if begins and (era.extends and era.extends.block, era.start) != (
            ledger.parent,
            ledger.state,
        ):
            raise RuleError("the extension of the genesis does not carry on this chain")


def sealed_headers(ledger: Ledger, block: Block) -> Headers:
    """A seal's headers, each signed by an invited device for this round."""
    ledger.spec.check_signers(block.messages, Kind.UPDATE, ledger.height)
    headers = block.headers()
    for device, header in headers.items():
        check_header(ledger.spec.genesis, ledger.state, device, header)
    return headers


def check_attestation(ledger: Ledger, this: Round, sender: int, attestation: Attestation) -> None:
    if attestation.seal != ledger.parent:
        raise RuleError(f"the attestation of {ledger.spec.name(sender)} is for another seal")
    this.check_attestation(attestation, ledger.sealed)


def counted_attestations(ledger: Ledger, this: Round, block: Block) -> list[Attestation]:
    """A settlement's attestations: a quorum's, each for this seal."""
    ledger.spec.check_quorum(block.messages, Kind.ATTESTATION, ledger.height)
    attestations = block.attestations()
    for sender, attestation in attestations.items():
        check_attestation(ledger, this, sender, attestation)
    return list(attestations.values())


def check_amendment(ledger: Ledger, amendment: Amendment) -> Genesis:
    """Whether the next seal could hold it. Returns the members after it, or raises `RuleError`."""
    if 0 < amendment.last_round < ledger.state.round:
        raise RuleError("its amendment ends the run in a round that has passed")
    if not (amendment.last_round or (amendment.changes and not ledger.finished)):
        raise RuleError("its amendment adds no rounds, and has none to change the members for")
    if amendment.changes and len(ledger.spec.amendments) >= MOST_AMENDMENTS:
        raise RuleError(f"a run's members can change {MOST_AMENDMENTS} times")
    return amended(ledger.spec.genesis, amendment, ledger.state.round)


def _check_approvals(ledger: Ledger, block: Block) -> None:
    if not (amendment := block.amendment):
        return
    if block.settlement:
        raise RuleError("it amends the run, but is no seal")
    spec, (first, *others) = ledger.spec, block.approvals
    spec.check_signers(block.approvals, Kind.APPROVAL, ledger.height)
    if others or not is_own_leaving(spec.genesis, amendment, first.sender):
        spec.check_quorum(block.approvals, Kind.APPROVAL, ledger.height)
    if any(approval.body != first.body for approval in others):
        raise RuleError("its approvals are of different amendments")
    check_amendment(ledger, amendment)


def _check_settlement(ledger: Ledger, block: Block, claimed: Settlement, this: Round) -> None:
    genesis, following = ledger.spec.genesis, claimed.following
    attestations = counted_attestations(ledger, this, block)
    if this.strategy:
        expected = this.settle(
            ledger.sealed,
            attestations,
            vetoed=claimed.vetoed,
            amended=ledger.amended,
            claimed=following,
        )
        block.check_settlement(expected, genesis)
    # The least that the EVM needs of a settlement.
    sizes = [
        len(each)
        for each in (claimed.outcomes, following.compute_shares, following.bandwidth_shares)
    ]
    after = len((ledger.amended or genesis).members)
    if sizes != [len(genesis.members), after, after] or following.round != this.state.round + 1:
        raise RuleError("its settlement does not fit the round and its members")


@contextmanager
def _field(name: str) -> Iterator[None]:
    try:
        yield
    except BlockError:
        raise
    except RuleError as error:
        raise BlockError(name, str(error)) from None
