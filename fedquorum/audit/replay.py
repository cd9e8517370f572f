"""A run's blocks, judged again by the rule that its validators voted by."""

from fedquorum.audit.findings import checking
from fedquorum.audit.verify_blobs import BlobCheck
from fedquorum.audit.verify_figures import BY_ARRIVAL, Remeasuring
from fedquorum.chain.blocks import Certified
from fedquorum.chain.execution import Execution
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.validity import validate_block
from fedquorum.errors import RuleError
from fedquorum.protocol.round import BlobSource, Round
from fedquorum.protocol.settlement import medians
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
        self._genesis = ledger.spec.genesis
        self._models: dict[str, Weights] = {}
        self._take_models(None)
        self._blob_size = len(self._models[ledger.state.model].to_blob())
        self._senders: dict[str, str] = {}
        self.pruned: list[int] = []
        """The rounds whose models could not be rebuilt."""
        self.weights = [0] * len(self._genesis.members)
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
        source = BlobSource(self._load, self._blob_size) if whole else None
        this = Round(self._genesis, state, self._strategy, source)
        with checking("block", state.round):
            execution = validate_block(ledger, block, this)
        if whole and self._remeasuring:
            attested = {sender: each.figures for sender, each in block.attestations().items()}
            # Nothing records the order of arrival, but originals came before their copies.
            copied = dict(
                zip(headers, medians([*attested.values()]).get(BY_ARRIVAL, ()), strict=False)
            )
            arrival = sorted(headers, key=lambda device: copied.get(device, 0))
            self._remeasuring.check(this.sealed(headers, arrival), attested)
        for device, outcome in enumerate(block.settlement.outcomes if block.settlement else ()):
            self.weights[device] += outcome.weight
        ledger.append(certified, execution)
        self._take_models(state.round)
        assert execution
        return execution

    def _take_models(self, round_number: int | None) -> None:
        """Hold those that the next round needs, which must all be stored."""
        state, genesis, held = self._ledger.state, self._genesis, self._models
        self._models = {name: held[name] for name in state.blobs if name in held}
        for name in state.blobs:
            if name not in self._models:
                blob = self._blobs.require("model", name, round_number)
                with checking("model", round_number):
                    self._models[name] = weights = Weights.from_blob(blob)
                    if name not in state.moments:
                        check_update(weights, genesis.layout, genesis.constants)

    def _has_updates(self) -> bool:
        number = self._ledger.state.round
        return all(
            self._blobs.find("update", blob, number, name) for blob, name in self._senders.items()
        )

    def _load(self, blob_hash: str) -> Weights:
        if blob_hash in self._models:
            return self._models[blob_hash]
        number = self._ledger.state.round
        place = "update", blob_hash, number, self._senders.get(blob_hash)
        # A pruning that was cut short leaves an update in some copies only.
        blob = self._blobs.find(*place) if number <= self._pruned_through else None
        blob = blob or self._blobs.require(*place)
        if len(blob) != self._blob_size:
            raise RuleError("it does not have the size that the model's layout gives")
        return Weights.from_blob(blob)
