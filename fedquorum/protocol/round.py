"""One round, step by step. Nodes, the simulator and the auditor all go through this class.

1. Train: each invited device gets an `assignment`, and signs the header of its `submission`.
2. Seal: a block fixes the headers, each of which passes `check_header` and `check_update`.
3. Attest: each validator signs what `measure` gives, which passes `check_attestation`.
4. Settle: from a quorum of attestations, `settle` gives scores, weights, shares and the model.
   If that model answers NaN on the validation data, the round is settled again as `vetoed`.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from fedquorum.errors import BlockError, RuleError
from fedquorum.protocol.aggregation import aggregate
from fedquorum.protocol.encoding import Hash, hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.reasons import Reason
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
from fedquorum.protocol.work import Assignment, Learner, Sealed, Trained
from fedquorum.scoring.fixed import lower_median, to_fixed

Headers = Mapping[int, UpdateHeader]
"""By device, in member order."""


@dataclass(frozen=True)
class BlobSource:
    """Where a round's models and updates come from."""

    load: Callable[[Hash], Weights]
    size: int
    """The layout fixes it, for every model and well-formed update."""


@dataclass(frozen=True)
class Aggregate:
    model: Hash
    moments: tuple[Hash, ...]
    blobs: Mapping[Hash, bytes]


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
        self._settled: tuple[object, Settlement] | None = None
        self._aggregated: tuple[object, Aggregate] | None = None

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

        def decide(figures: Figures) -> Sequence[Outcome]:
            assert self.strategy
            return settle(self.genesis, self.strategy, state, headers, figures).outcomes

        return Sealed(state, self._load(state.model), previous, updates, arrival, decide)

    def needs_measuring(self, headers: Headers) -> bool:
        assert self.strategy
        tried = self.strategy.figures or self.state.checks_updates
        return bool((headers and tried) or self.genesis.rules.patience)

    def measure(self, learner: Learner, headers: Headers, arrival: Sequence[int]) -> Attestation:
        """What a validator finds on its own data. It has yet to name the seal."""
        assert self.strategy
        if not self.needs_measuring(headers):
            return Attestation("", dict.fromkeys(self.strategy.figures, ()))
        sealed = self.sealed(headers, arrival)
        tried = sealed.updates if self.state.checks_updates else {}
        patience = self.genesis.rules.patience
        return Attestation(
            "",
            learner.measure(sealed),
            not_finite=tuple(d for d in tried if not learner.answers_finitely(tried[d])),
            loss=to_fixed(learner.validation_loss(sealed.model)) if patience else None,
        )

    def check_attestation(self, attestation: Attestation, headers: Headers) -> None:
        if self.strategy:
            check_figures(self.strategy, attestation.figures, len(headers))
        members = range(len(self.genesis.members))
        for named, among in (
            (attestation.overdue, members),
            (attestation.delivered, members),
            (attestation.active, self.genesis.validators),
            (attestation.not_finite, headers if self.state.checks_updates else ()),
        ):
            if list(named) != sorted({member for member in named if member in among}):
                raise RuleError("it names members twice, out of order, or that it cannot name")
        if (attestation.loss is None) == bool(self.genesis.rules.patience):
            raise RuleError(
                "it needs the model's validation loss if the run has a patience, and only then"
            )

    def settle(
        self,
        headers: Headers,
        attestations: Sequence[Attestation],
        *,
        vetoed: bool = False,
        claimed: RoundState | None = None,
    ) -> Settlement:
        """The one settlement that they allow. Without blobs, the `claimed` model is believed."""
        assert self.strategy
        state, figures = self.state, medians([each.figures for each in attestations])
        named = Counter(device for each in attestations for device in each.not_finite)
        unusable = {d: Reason.NOT_FINITE for d in named if 2 * named[d] > len(attestations)}
        if vetoed:
            unusable = dict.fromkeys(headers, Reason.VETOED) | unusable
        if self._settled is None or self._settled[0] != (figures, unusable):
            settlement = settle(self.genesis, self.strategy, state, headers, figures, unusable)
            self._settled = (figures, unusable), settlement
        settlement = self._settled[1]
        made = self.aggregate(headers, settlement) if self.blobs else claimed
        if made is None or not any(outcome.weight for outcome in settlement.outcomes):
            made = state
        following = replace(
            settlement.following,
            model=made.model,
            previous_model=state.previous_model if made.model == state.model else state.model,
            moments=made.moments,
            checks_updates=state.checks_updates or vetoed,
        )
        return replace(settlement, following=self._with_best(following, attestations))

    def _with_best(self, following: RoundState, attestations: Sequence[Attestation]) -> RoundState:
        """The attested loss is that of the round before. More rounds renew the patience."""
        state, patience = self.state, self.genesis.rules.patience
        if not patience:
            return following
        loss = lower_median(each.loss or 0 for each in attestations)
        if state.best_loss is None or loss < state.best_loss:
            return replace(following, best_round=state.round - 1, best_loss=loss)
        stopped = (state.round - 1 - state.best_round) % patience == 0
        return replace(
            following, best_round=state.best_round, best_loss=state.best_loss, stopped=stopped
        )

    def aggregate(self, headers: Headers, settlement: Settlement) -> Aggregate | None:
        """None in a barren round."""
        assert self.strategy
        state, outcomes, momentum = self.state, settlement.outcomes, settlement.following.momentum
        if not any(outcome.weight for outcome in outcomes):
            return None

        def update_of(device: int) -> Weights:
            # Judged as it is loaded, so that an auditor reads it once.
            header = headers[device]
            update = None if self.is_judged(header) else self._judge(header)
            self.check_update(device, header)
            return update or self._load(header.update)

        if self._aggregated is None or self._aggregated[0] != (outcomes, momentum):
            self._aggregated = None
            base, *moments = map(self._load, (state.model, *state.moments))
            repeated = (
                (momentum, self._load(state.previous_model or state.model)) if momentum else None
            )
            made = aggregate(
                self.genesis, self.strategy, base, outcomes, update_of, moments, repeated
            )
            blobs = [(hash_of(blob), blob) for blob in map(Weights.to_blob, made)]
            model, *carried = (name for name, _ in blobs)
            self._aggregated = (outcomes, momentum), Aggregate(model, tuple(carried), dict(blobs))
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
