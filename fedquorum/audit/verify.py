"""The audit: it trusts a run's genesis, and works out everything else again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from fedquorum.audit.contributions import shares_of
from fedquorum.audit.findings import Fault, FaultError, Findings, Offence, Verdict, checking
from fedquorum.audit.replay import Replay
from fedquorum.audit.source import RemoteSource, is_url
from fedquorum.audit.text import counted
from fedquorum.audit.verify_blobs import BlobCheck
from fedquorum.audit.verify_chain import (
    Copy,
    agreed_block,
    check_nothing_else,
    check_stored,
    open_copies,
)
from fedquorum.audit.verify_figures import BY_ARRIVAL, MakeMeasure, Remeasuring
from fedquorum.audit.verify_genesis import check_identity, check_start
from fedquorum.audit.verify_logs import Logged, proven_offences, read_logs
from fedquorum.chain.blocks import round_of
from fedquorum.chain.evm import Evm
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.errors import InputError
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.strategy import load_strategy
from fedquorum.sockets import allow_many_files

NEVER_CHECKED = (
    "Sample counts, grades, training losses, test figures and timings: members report their own.",
    "Whether a missing update was late or censored: the chain holds only what was sealed.",
    "Whether a model or an update gives finite outputs: that is the validators' word.",
)


def verify(
    location: str | Path,
    genesis: str | None = None,
    parts_file: Path | None = None,
    make_measure: MakeMeasure | None = None,
) -> Findings:
    """Audit a run folder or a URL, up to its first fault.

    `genesis` is the hash that the run must have. `parts_file` is run, so it must be the user's
    own. What is no run at all, or cannot be reached, raises `InputError`.
    """
    pinned = None if genesis is None else genesis.strip().lower().removeprefix("0x")
    if pinned is not None and not re.fullmatch("[0-9a-f]{64}", pinned):
        raise InputError(f"a genesis hash has 64 hexadecimal digits, unlike {genesis!r}")
    allow_many_files()
    with ExitStack() as stack:
        audit = _Audit(location, pinned, parts_file, stack)
        try:
            audit.carry_out(make_measure)
        except FaultError as error:
            return audit.findings(error.fault)
        return audit.findings(None)


class _Audit:
    def __init__(
        self, location: str | Path, pinned: str | None, parts_file: Path | None, stack: ExitStack
    ) -> None:
        self._pinned, self._parts_file, self._stack = pinned, parts_file, stack
        self._run: RunFolder | None = None
        self._copies: list[Copy] = []
        if is_url(location):
            remote = stack.enter_context(RemoteSource(str(location)))
            self._copies, spec = [Copy(remote, remote.height, executes=True)], remote.spec
        else:
            self._run = RunFolder(Path(location))
            spec = self._run.spec.at(1)
            if not self._run.validators():
                raise InputError(f"{location} holds no validator's chain")
        store = stack.enter_context(Store(None))
        self._ledger = Ledger(spec, store, Evm(spec, store))
        self._lacks_parts = spec.genesis.parts_code is not None and parts_file is None
        self._logged = Logged(0, [])
        self._offences: tuple[Offence, ...] = ()
        self._remeasuring: Remeasuring | None = None
        self._pruned: Sequence[int] = ()
        self._weights: Mapping[int, int] = {}
        self._epsilons: Mapping[int, float] = {}
        self._figures: Sequence[str] | None = None
        self._height, self._digest = 0, spec.hash

    @property
    def _spec(self) -> ChainSpec:
        """Only the replayed blocks say who the members are."""
        return self._ledger.spec

    def carry_out(self, make_measure: MakeMeasure | None) -> None:
        spec, run, ledger = self._spec, self._run, self._ledger
        first = spec.genesis
        with checking("genesis"):
            check_identity(spec, self._pinned)
        if self._parts_file and first.parts_code is None:
            raise InputError(f"this run has no parts of its own, so it needs no {self._parts_file}")
        strategy = None if self._lacks_parts else load_strategy(first, self._parts_file)
        if strategy:
            self._figures = strategy.figures
            with checking("genesis"):
                check_start(first, strategy)
        if run:
            # Logs first, so that in a run that is going they are never ahead of the chains.
            self._logged = read_logs(run)
            self._copies = open_copies(run, self._stack)

        blobs = BlobCheck(self._copies[0].source, self._copies)
        frozen = blobs.require("frozen tensors", first.frozen, None) if first.frozen else None
        if make_measure and strategy and strategy.figures:
            measure = make_measure(first, strategy, None if frozen is None else bytes(frozen))
            self._remeasuring = Remeasuring(measure)
        pruned_through = self._copies[0].source.pruned_through
        replay = Replay(ledger, blobs, strategy, self._remeasuring, pruned_through)
        self._pruned, self._weights = replay.pruned, replay.weights
        self._epsilons = replay.accounts.epsilons
        for height in range(1, max(copy.height for copy in self._copies if copy.executes) + 1):
            holders = [copy for copy in self._copies if copy.height >= height]
            execution = replay.take(agreed_block(holders, ledger))
            for copy in holders:
                if copy.executes:
                    check_stored(copy, ledger.spec, height, execution)
            self._height, self._digest = height, ledger.parent
        self._check_devices_ahead()
        for copy in self._copies:
            check_nothing_else(copy)
        blobs.check_rest()
        self._offences = proven_offences(run.spec if run else spec, self._logged)

    def _check_devices_ahead(self) -> None:
        """A certified block that only devices hold proves that the validators' copies were cut."""
        if ahead := [copy for copy in self._copies if copy.height > self._height]:
            agreed_block(ahead, self._ledger)

    def findings(self, fault: Fault | None) -> Findings:
        members = (member for member in self._spec.genesis.members if member.first_round)
        weights = {member.name: self._weights.get(member.id, 0) for member in members}
        return Findings(
            verdict="faulty" if fault else self._verdict(),
            genesis=self._spec.hash,
            rounds=self._height // 2,
            planned_rounds=self._ledger.last_round,
            last_block=self._digest,
            fault=fault,
            offences=self._offences,
            far_off=self._remeasuring.far_off if self._remeasuring else (),
            contributions=dict(zip(weights, shares_of(list(weights.values())), strict=True)),
            epsilons={self._spec.name(d): each for d, each in sorted(self._epsilons.items())},
            checked=() if fault else tuple(self._checked()),
            unchecked=() if fault else tuple(self._unchecked()),
            notes=() if fault else tuple(self._notes()),
        )

    @property
    def _furthest(self) -> int:
        """The highest block of which there is any trace."""
        return max(self._logged.height, *(copy.height for copy in self._copies))

    def _verdict(self) -> Verdict:
        far_off = self._remeasuring.far_off if self._remeasuring else ()
        if any(each.validator is None for each in far_off):
            return "disputed"
        if self._furthest > self._height:
            return "truncated"
        if not self._ledger.finished:
            return "unfinished"
        return "partial" if self._lacks_parts or self._pruned else "verified"

    def _checked(self) -> Iterator[str]:
        rounds, copies = self._height // 2, len(self._copies)
        yield (
            f"Links, certificates and signatures of {self._height} blocks, "
            f"in {copies} {'copy' if copies == 1 else 'copies'} of the chain."
        )
        stored = "events, headers and state" if self._run else "events"
        yield f"Each block's execution on the EVM, against the stored {stored}."
        yield f"The hash of every {'stored' if self._run else 'needed'} model and update."
        if not self._lacks_parts:
            yield "The first state, and all medians, scores, selections, weights and shares."
            yield f"The models of {rounds - len(self._pruned)} of {rounds} rounds, rebuilt."
        if changes := len(self._spec.amendments):
            yield f"{counted(changes, 'change')} of the members, each with its approvals."
        if self._remeasuring:
            yield f"The figures of {self._remeasuring.rounds} of {rounds} rounds, measured again."

    def _unchecked(self) -> Iterator[str]:
        if self._pinned is None:
            yield "That this is the run that you expect: pass its hash as --genesis."
        if self._lacks_parts:
            yield (
                "Scores, selection, weights, shares and models: the run has parts of its own. "
                f"Pass your copy as --parts FILE (SHA-256 {self._spec.genesis.parts_code})."
            )
        if self._pruned:
            cause = "pruned" if self._run else "pruned, or kept back as a party's node does"
            yield f"The updates of {_rounds(self._pruned)}, and the models made of them: {cause}."
        if not self._ledger.sealing:
            yield f"The updates of round {self._ledger.state.round}, which is not settled yet."
        if self._figures != () and not self._remeasuring:
            yield "Whether the attested figures are true: that takes --remeasure CONFIG.toml."
        elif BY_ARRIVAL in (self._figures or ()):
            yield f"The figure `{BY_ARRIVAL}`: it depends on the order in which updates arrived."
        if self._spec.genesis.privacy:
            yield "Whether devices added the noise that they declare: each one's own process does."
        yield from NEVER_CHECKED
        if self._run:
            yield "config.toml and task.json, which the audit never reads."
        else:
            yield "Other nodes' copies, and what this server tells others."

    def _notes(self) -> Iterator[str]:
        spec = self._spec
        if self._furthest > self._height:
            yield (
                f"The validators' chains end at block {self._height}, "
                f"but a node's log or a device's chain reaches block {self._furthest}."
            )
        for copy in self._copies:
            if (
                copy.folder
                and copy.height < self._height
                and copy.folder.index in spec.ids.values()
            ):
                name = spec.name(copy.folder.index)
                yield f"The copy of {name} ends early, at block {copy.height}."
        if self._run and self._run.manifest.mode == "live":
            here = {copy.folder.index for copy in self._copies if copy.folder}
            if absent := {*spec.ids.values()} - here:
                yield f"This folder holds no copy of {spec.names(absent)}."
        elif self._run:
            yield "The run was simulated: one process held every key."
        agreed = spec.genesis.privacy.epsilon if spec.genesis.privacy else None
        if over := [d for d, each in self._epsilons.items() if agreed and each > agreed]:
            yield f"{spec.names(over)} declared more than the agreed epsilon of {agreed:g}."
        epochs = list(spec.epochs())[::-1]
        for epoch in epochs:
            yield from (
                f"From round {round_of(epoch.first_height)}, {text}."
                for text in epoch.changes_in_words
            )
        if not all(epoch.validators.tolerated for epoch in epochs):
            yield "With fewer than 4 validators, no faulty one was tolerated."


def _rounds(numbers: Sequence[int]) -> str:
    """Such as `rounds 1 to 3, 5`."""
    groups = groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in group] for _, group in groups)
    texts = (f"{span[0]} to {span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    return f"round{'s' if len(numbers) > 1 else ''} {', '.join(texts)}"
