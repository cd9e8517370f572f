"""A run's blocks, judged again by the rule that its validators voted by."""

from collections import Counter

from fedquorum.audit.findings import checking
from fedquorum.audit.spending import Accounts
from fedquorum.audit.verify_blobs import BlobCheck
from fedquorum.audit.verify_figures import Remeasuring
from fedquorum.chain.blocks import Certified
from fedquorum.chain.execution import Execution
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.validity import validate_block
from fedquorum.errors import RuleError
from fedquorum.protocol.blob_format import Blob
from fedquorum.protocol.round import BlobSource, Round
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.weights import Weights, check_update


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
        self._held: dict[str, Blob] = {}
        self._take_models(None)
        self._senders: dict[str, str] = {}
        self.pruned: list[int] = []
        """The rounds whose models could not be rebuilt."""
        self.accounts = Accounts(ledger.spec.genesis)
        self.weights = Counter[int]()
        """Each member's, summed over the rounds."""

    def take(self, certified: Certified) -> Execution:
        """Judge and append the next block, whose certificate is known to hold."""
        ledger, block, state = self._ledger, certified.block, self._ledger.state
        headers = ledger.sealed
        self._senders = {headers[d].update: ledger.spec.name(d) for d in reversed(list(headers))}
        # A round's updates are read once, when it is settled.
        whole = not ledger.sealing and (state.round > self._pruned_through or self._has_updates())
        if not (whole or ledger.sealing):
            self.pruned.append(state.round)
        source = BlobSource(self._load) if whole else None
        this = Round(ledger.spec.genesis, state, self._strategy, source)
        with checking("block", state.round):
            execution = validate_block(ledger, block, this)
        if whole and self._remeasuring:
            attested = {sender: each.figures for sender, each in block.attestations().items()}
            self._remeasuring.check(ledger.spec, this.sealed(headers, list(headers)), attested)
        for device, outcome in enumerate(block.settlement.outcomes if block.settlement else ()):
            self.weights[device] += outcome.weight
        if block.settlement and ledger.spec.genesis.privacy:
            self.accounts.add(headers)
        ledger.append(certified, execution)
        self._take_models(state.round)
        assert execution
        return execution

    def _take_models(self, round_number: int | None) -> None:
        """Hold those that the next round needs, which must all be stored."""
        state, genesis, held = self._ledger.state, self._ledger.spec.genesis, self._held
        self._held = {name: held[name] for name in state.blobs if name in held}
        for name in state.blobs:
            if name not in self._held:
                self._held[name] = self._blobs.require("model", name, round_number)
                with checking("model", round_number):
                    weights = Weights.from_blob(self._held[name])
                    if name not in state.moments:
                        check_update(weights, genesis.layout, genesis.constants)

    def _has_updates(self) -> bool:
        number = self._ledger.state.round
        return all(
            self._blobs.find("update", blob, number, name) for blob, name in self._senders.items()
        )

    def _load(self, blob_hash: str) -> Blob:
        if blob_hash in self._held:
            return self._held[blob_hash]
        number = self._ledger.state.round
        place = "update", blob_hash, number, self._senders.get(blob_hash)
        # A pruning that was cut short leaves an update in some copies only.
        blob = self._blobs.find(*place) if number <= self._pruned_through else None
        blob = blob or self._blobs.require(*place)
        if len(blob) != self._ledger.spec.sizes.update:
            raise RuleError("it does not have the size that the model's layout gives")
        return self._held.setdefault(blob_hash, blob)
