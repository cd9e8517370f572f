"""A run's blocks, judged again by the rules that its validators voted by."""

from collections.abc import Sequence

from fedquorum.audit.findings import checking
from fedquorum.audit.verify_blobs import BlobCheck
from fedquorum.audit.verify_figures import Remeasuring
from fedquorum.chain.blocks import Block, Certified, round_of
from fedquorum.chain.execution import Execution
from fedquorum.chain.ledger import Ledger
from fedquorum.errors import RuleError
from fedquorum.protocol.aggregation import aggregate
from fedquorum.protocol.differences import check_same
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.messages import Kind
from fedquorum.protocol.records import Outcome, Settlement
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.weights import Weights, check_update
from fedquorum.protocol.work import Sealed


class Replay:
    """Raises `FaultError`. Without a strategy, it takes each settlement as it was signed."""

    def __init__(
        self,
        ledger: Ledger,
        blobs: BlobCheck,
        strategy: Strategy | None,
        remeasuring: Remeasuring | None,
        pruned_through: int,
    ) -> None:
        self._ledger, self._blobs, self._strategy = ledger, blobs, strategy
        self._remeasuring, self._pruned_through = remeasuring, pruned_through
        self._genesis = ledger.spec.genesis
        initial = blobs.require("model", ledger.state.model, None)
        self._blob_size = len(initial)
        with checking("model"):
            self._model = self._well_formed(initial)
        self._previous: Weights | None = None
        self._unread: set[int] = set()
        self.pruned: list[int] = []
        """The rounds whose models could not be rebuilt."""

    def take(self, certified: Certified) -> Execution:
        """Judge and append the next block, whose link and certificate are known to hold."""
        ledger, block = self._ledger, certified.block
        number = round_of(block.height)
        if block.settlement:
            self._check_settlement(block, block.settlement)
        else:
            with checking("seal", number):
                self._unread = set(ledger.check_seal(block))
        with checking("execution", number):
            execution = ledger.execute(block)
        ledger.append(certified, execution)
        return execution

    def _check_settlement(self, block: Block, claimed: Settlement) -> None:
        ledger, strategy, state = self._ledger, self._strategy, self._ledger.state
        whole = state.round > self._pruned_through or self._has_all_updates()
        if not whole:
            self.pruned.append(state.round)

        def build_model(outcomes: Sequence[Outcome]) -> str | None:
            assert strategy
            if not whole:
                return claimed.following.model if any(each.weight for each in outcomes) else None
            model = aggregate(self._genesis, strategy, self._model, outcomes, self._update)
            return hash_of(model.to_blob()) if model else None

        with checking("attestations", round_of(block.height)):
            if strategy:
                expected = ledger.settlement_from(block.messages, strategy, build_model)
                check_same(claimed, expected, self._genesis.members)
            else:
                ledger.spec.check_quorum(block.messages, Kind.ATTESTATION, block.height)
                _check_fit(claimed, len(self._genesis.members), round_of(block.height))
        if whole:
            self._remeasure(block)
            for device in sorted(self._unread):
                self._update(device)
        if claimed.following.model != state.model:
            blob = self._blobs.require("model", claimed.following.model, state.round)
            with checking("model", state.round):
                self._previous, self._model = self._model, self._well_formed(blob)

    def _has_all_updates(self) -> bool:
        ledger = self._ledger
        return all(
            self._blobs.find("update", header.update, ledger.state.round, ledger.spec.name(d))
            for d, header in ledger.sealed.items()
        )

    def _remeasure(self, block: Block) -> None:
        ledger, strategy = self._ledger, self._strategy
        if self._remeasuring and strategy:
            updates = {device: self._update(device) for device in ledger.sealed}
            self._remeasuring.check(
                Sealed(ledger.state, self._model, self._previous, updates, list(updates)),
                {each.sender: ledger.figures_of(each, strategy) for each in block.messages},
            )

    def _update(self, device: int) -> Weights:
        header, number = self._ledger.sealed[device], self._ledger.state.round
        place = "update", header.update, number, self._ledger.spec.name(device)
        # A pruning that was cut short leaves an update in some copies only.
        blob = self._blobs.find(*place) if number <= self._pruned_through else None
        blob = blob or self._blobs.require(*place)
        self._unread.discard(device)
        with checking("update", number, place[-1]):
            if not header.size == len(blob) == self._blob_size:
                raise RuleError("it does not have the size that the model's layout gives")
            return self._well_formed(blob)

    def _well_formed(self, blob: bytes) -> Weights:
        weights = Weights.from_blob(blob)
        check_update(weights, self._genesis.layout)
        return weights


def _check_fit(claimed: Settlement, members: int, round_number: int) -> None:
    """The least that the EVM needs of a settlement that cannot be computed again."""
    state = claimed.following
    lengths = set(map(len, (claimed.outcomes, state.compute_shares, state.bandwidth_shares)))
    if lengths != {members} or state.round != round_number + 1:
        raise RuleError("its settlement does not fit the round and its members")
