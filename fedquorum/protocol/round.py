"""One round, step by step. Nodes, the simulator and the auditor all go through this class.

1. Train: each invited device gets an `assignment`, and signs the header of its `submission`.
2. Seal: a block fixes the headers, each of which passes `check_header` and `check_update`.
3. Attest: each validator signs what `measure` gives, which passes `check_attestation`.
4. Settle: from a quorum of attestations, `settle` gives scores, weights, shares and the model.
   If that model answers NaN on the validation data, the round is settled again as `vetoed`.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from fedquorum.errors import BlockError, RuleError
from fedquorum.protocol.aggregation import Weighted, aggregate
from fedquorum.protocol.blob_format import Blob
from fedquorum.protocol.compression import Compressed
from fedquorum.protocol.encoding import Hash, hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.reasons import Reason
from fedquorum.protocol.records import Attestation, RoundState, Settlement, UpdateHeader
from fedquorum.protocol.settlement import check_figures, medians, settle, weigh
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.updates import (
    Update,
    blob_sizes,
    check_sent,
    decode_update,
    encode_update,
    is_compressed,
)
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Learner, Sealed, Trained
from fedquorum.scoring.fixed import lower_median, to_fixed

SPENT = "it trains no more, as its privacy budget is spent"

Headers = Mapping[int, UpdateHeader]
"""By device, in member order."""
Recipe = tuple[tuple[tuple[int, int, int], ...], int]
"""All that a new model depends on: the devices with their weights and scales, and the momentum."""


class BlobSource(NamedTuple):
    """Where a round's models and updates come from, and where its new models go."""

    get: Callable[[Hash], Blob]
    put: Callable[[bytes], Hash] = hash_of


class Aggregate(NamedTuple):
    model: Hash
    moments: tuple[Hash, ...]
    change: Hash | None


def submission(
    genesis: Genesis, assignment: Assignment, trained: Trained
) -> tuple[UpdateHeader, bytes]:
    state, blob = assignment.state, encode_update(genesis, assignment.model, trained.update)
    header = UpdateHeader(
        state.round, state.model, hash_of(blob), len(blob), to_fixed(trained.loss), trained.spending
    )
    return header, blob


def is_spent(genesis: Genesis, trainings: int) -> bool:
    return bool(genesis.privacy and trainings >= (genesis.privacy.rounds or 0))


def abstention(state: RoundState) -> UpdateHeader:
    """Of a device whose privacy budget is spent, so that nobody waits for it."""
    return UpdateHeader(state.round, state.model, hash_of(b""), 0, 0)


def recipe_of(settlement: Settlement) -> Recipe:
    outcomes = enumerate(settlement.outcomes)
    parts = tuple((device, each.weight, each.scale) for device, each in outcomes if each.weight)
    return parts, settlement.following.momentum


def changed_model(genesis: Genesis, previous: Blob, change: Blob) -> bytes:
    """The model that a committed change makes."""
    moves = Compressed.from_blob(change, genesis.layout, "moves")
    return moves.applied(Weights.from_blob(previous), genesis.constants).to_blob()


def check_header(genesis: Genesis, state: RoundState, device: int, header: UpdateHeader) -> None:
    name = genesis.members[device].name
    if device not in state.invited:
        raise RuleError(f"{name} was not invited")
    if (header.round, header.parent_model) != (state.round, state.model):
        raise RuleError(f"the update of {name} starts from another round or model")
    if header.size and bool(header.spending) != bool(genesis.privacy):
        raise RuleError(
            f"{name} must state its noise if the run has a privacy budget, and only then"
        )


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
        self._decided: tuple[object, Settlement] | None = None
        self._made: dict[Recipe, Aggregate] = {}

    @cached_property
    def _update_size(self) -> int:
        return blob_sizes(self.genesis).update

    def assignment(self, kept: Weights | None, trainings: int = 0) -> Assignment:
        return Assignment(self.state, self._load(self.state.model), kept, trainings=trainings)

    def is_judged(self, header: UpdateHeader) -> bool:
        """Whether `fault_of` can answer without the update."""
        return header.size != self._update_size or header.update in self._faults

    def fault_of(self, header: UpdateHeader) -> str | None:
        """Why the update is malformed, if it is."""
        if self.genesis.privacy and not header.size:
            return SPENT
        if header.size != self._update_size:
            return "its tensors have the wrong shapes or types"
        if header.update not in self._faults:
            try:
                check_sent(self.genesis, decode_update(self.genesis, self._get(header.update)))
                self._faults[header.update] = None
            except RuleError as error:
                self._faults[header.update] = str(error)
        return self._faults[header.update]

    def check_update(self, device: int, header: UpdateHeader) -> None:
        if fault := self.fault_of(header):
            name = self.genesis.members[device].name
            raise BlockError("update", f"it holds a malformed update of {name}: {fault}", name)

    def updates(self, headers: Headers) -> dict[int, Update]:
        genesis, start = self.genesis, self._load(self.state.model)
        sent = {d: decode_update(genesis, self._get(each.update)) for d, each in headers.items()}
        return {device: Update(start, each, genesis.constants) for device, each in sent.items()}

    def sealed(self, headers: Headers, arrival: Sequence[int]) -> Sealed:
        assert self.strategy
        state = self.state
        previous = self._load(state.previous_model) if state.previous_model else None
        decide = partial(weigh, self.genesis, self.strategy, state, headers)
        model = self._load(state.model)
        return Sealed(
            self.genesis.members, state, model, previous, self.updates(headers), arrival, decide
        )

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
            not_finite=tuple(d for d in tried if not learner.answers_finitely(tried[d].weights())),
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

    def decide(
        self,
        headers: Headers,
        attestations: Sequence[Attestation],
        vetoed: bool = False,
        amended: Genesis | None = None,
    ) -> Settlement:
        """The settlement with the old model still in it, which takes little work."""
        assert self.strategy
        figures = medians([each.figures for each in attestations])
        named = Counter(device for each in attestations for device in each.not_finite)
        unusable = {d: Reason.NOT_FINITE for d in named if 2 * named[d] > len(attestations)}
        if vetoed:
            unusable = dict.fromkeys(headers, Reason.VETOED) | unusable
        if self._decided is None or self._decided[0] != (figures, unusable, amended):
            settlement = settle(
                self.genesis, self.strategy, self.state, headers, figures, unusable, amended
            )
            self._decided = (figures, unusable, amended), settlement
        return self._decided[1]

    def settle(
        self,
        headers: Headers,
        attestations: Sequence[Attestation],
        *,
        vetoed: bool = False,
        amended: Genesis | None = None,
        claimed: RoundState | None = None,
    ) -> Settlement:
        """The one settlement that they allow. Without blobs, the `claimed` model is believed."""
        state, settlement = self.state, self.decide(headers, attestations, vetoed, amended)
        made: Aggregate | RoundState = state
        if (recipe := recipe_of(settlement))[0]:
            made = self.aggregate(headers, recipe) if self.blobs else claimed or state
        is_same = made.model == state.model
        following = replace(
            settlement.following,
            model=made.model,
            previous_model=state.previous_model if is_same else state.model,
            change=state.change if is_same else made.change,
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

    def aggregate(self, headers: Headers, recipe: Recipe) -> Aggregate:
        """Make and store the new blobs. Another thread may do that, ahead of `settle`."""
        assert self.strategy and self.blobs
        if recipe in self._made:
            return self._made[recipe]
        genesis, state, (parts, momentum) = self.genesis, self.state, recipe
        for device, _, _ in parts:
            self.check_update(device, headers[device])
        updates = self.updates({device: headers[device] for device, _, _ in parts})
        base, *moments = map(self._load, (state.model, *state.moments))
        repeated = (momentum, self._load(state.previous_model or state.model)) if momentum else None
        weighted = [Weighted(updates[device], *rest) for device, *rest in parts]
        made = aggregate(genesis, self.strategy, base, weighted, moments, repeated)
        change = None
        if is_compressed(genesis):
            moves = Compressed.between(base, made.pop(0))
            change = self.blobs.put(moves.to_blob("moves"))
            made.insert(0, moves.applied(base, genesis.constants))
        model, *carried = (self.blobs.put(each.to_blob()) for each in made)
        return self._made.setdefault(recipe, Aggregate(model, tuple(carried), change))

    def _get(self, blob: Hash) -> Blob:
        assert self.blobs
        return self.blobs.get(blob)

    def _load(self, blob: Hash) -> Weights:
        return Weights.from_blob(self._get(blob))
