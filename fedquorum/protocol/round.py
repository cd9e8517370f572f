"""One round, step by step. Nodes, the simulator and the auditor all go through this class.

1. Train: each invited device gets an `assignment`, and signs the header of its `submission`.
2. Seal: a block fixes the headers, each of which passes `check_header` and `check_update`.
3. Attest: each validator measures what is `sealed`, and signs it; `check_attestation`.
4. Settle: from a quorum of attestations, `settle` gives scores, weights, shares and the model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from fedquorum.errors import BlockError, RuleError
from fedquorum.protocol.aggregation import aggregate
from fedquorum.protocol.encoding import Hash, hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import (
    Attestation,
    Figures,
    Outcome,
    RoundState,
    Settlement,
    UpdateHeader,
)
from fedquorum.protocol.settlement import check_figures, medians, settle
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.weights import Weights, check_update
from fedquorum.protocol.work import Assignment, Sealed, Trained
from fedquorum.scoring.fixed import to_fixed

Headers = Mapping[int, UpdateHeader]
"""By device, in member order."""


@dataclass(frozen=True)
class BlobSource:
    """Where a round's models and updates come from."""

    load: Callable[[Hash], Weights]
    size: int
    """The layout fixes it, for every model and well-formed update."""


@dataclass(frozen=True)
class Model:
    blob: bytes
    hash: Hash


def submission(state: RoundState, trained: Trained) -> tuple[UpdateHeader, bytes]:
    blob = trained.update.to_blob()
    header = UpdateHeader(
        state.round, state.model, hash_of(blob), len(blob), to_fixed(trained.loss)
    )
    return header, blob


def check_header(genesis: Genesis, state: RoundState, device: int, header: UpdateHeader) -> None:
    name = genesis.members[device].name
    if device not in state.invited:
        raise RuleError(f"{name} was not invited")
    if (header.round, header.parent_model) != (state.round, state.model):
        raise RuleError(f"the update of {name} starts from another round or model")


class Round:
    """It remembers its results, so that a proposal is never worked out twice.

    An auditor may lack the `strategy`, or the `blobs` of a pruned round, and then checks the rest.
    """

    def __init__(
        self,
        genesis: Genesis,
        state: RoundState,
        strategy: Strategy | None,
        blobs: BlobSource | None,
    ) -> None:
        self.genesis, self.state, self.strategy, self.blobs = genesis, state, strategy, blobs
        self._faults: dict[Hash, str | None] = {}
        self._settled: tuple[Figures, Settlement] | None = None
        self._aggregated: tuple[Sequence[Outcome], Model | None] | None = None

    def assignment(self, kept: Weights | None) -> Assignment:
        return Assignment(self.state, self._load(self.state.model), kept)

    def is_judged(self, header: UpdateHeader) -> bool:
        """Whether `fault_of` can answer without the update."""
        assert self.blobs
        return header.size != self.blobs.size or header.update in self._faults

    def fault_of(self, header: UpdateHeader) -> str | None:
        """Why the update is malformed, if it is."""
        assert self.blobs
        if header.size != self.blobs.size:
            return "its tensors have the wrong shapes or types"
        if header.update not in self._faults:
            self._judge(header)
        return self._faults[header.update]

    def check_update(self, device: int, header: UpdateHeader) -> None:
        if fault := self.fault_of(header):
            name = self.genesis.members[device].name
            raise BlockError("update", f"it holds a malformed update of {name}: {fault}", name)

    def sealed(self, headers: Headers, arrival: Sequence[int]) -> Sealed:
        state = self.state
        previous = self._load(state.previous_model) if state.previous_model else None
        updates = {device: self._load(header.update) for device, header in headers.items()}
        return Sealed(state, self._load(state.model), previous, updates, arrival)

    def check_attestation(self, attestation: Attestation, headers: Headers) -> None:
        if self.strategy:
            check_figures(self.strategy, attestation.figures, len(headers))
        members = range(len(self.genesis.members))
        for named, among in (
            (attestation.overdue, members),
            (attestation.delivered, members),
            (attestation.active, self.genesis.validators),
        ):
            if list(named) != sorted({member for member in named if member in among}):
                raise RuleError("it names members twice, out of order, or that it cannot name")

    def settle(
        self, headers: Headers, attestations: Sequence[Attestation], claimed: Hash | None = None
    ) -> Settlement:
        """The one settlement that they allow. Without blobs, the `claimed` model is believed."""
        assert self.strategy
        figures, state = medians([each.figures for each in attestations]), self.state
        if self._settled is None or self._settled[0] != figures:
            self._settled = figures, settle(self.genesis, self.strategy, state, headers, figures)
        settlement = self._settled[1]
        if not any(outcome.weight for outcome in settlement.outcomes):
            return settlement
        built = self.model(headers, settlement.outcomes) if self.blobs else None
        model = built.hash if built else claimed
        if model == state.model:
            return settlement
        following = replace(settlement.following, model=model, previous_model=state.model)
        return replace(settlement, following=following)

    def model(self, headers: Headers, outcomes: Sequence[Outcome]) -> Model | None:
        """The next model, or None in a barren round."""
        assert self.strategy

        def update_of(device: int) -> Weights:
            # Judged as it is loaded, so that an auditor reads it once.
            header = headers[device]
            update = None if self.is_judged(header) else self._judge(header)
            self.check_update(device, header)
            return update or self._load(header.update)

        if self._aggregated is None or self._aggregated[0] != outcomes:
            self._aggregated = None
            base = self._load(self.state.model)
            weights = aggregate(self.genesis, self.strategy, base, outcomes, update_of)
            blob = weights.to_blob() if weights else None
            self._aggregated = outcomes, Model(blob, hash_of(blob)) if blob else None
        return self._aggregated[1]

    def _judge(self, header: UpdateHeader) -> Weights | None:
        try:
            update = self._load(header.update)
            check_update(update, self.genesis.layout, self.genesis.constants)
        except RuleError as error:
            self._faults[header.update] = str(error)
            return None
        self._faults[header.update] = None
        return update

    def _load(self, blob: Hash) -> Weights:
        assert self.blobs
        return self.blobs.load(blob)
