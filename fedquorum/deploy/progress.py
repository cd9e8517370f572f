"""What `run`, `simulate` and `node` print: a line for each round, and a summary at the end."""

import shlex
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from fedquorum.audit.report.logs import Logs
from fedquorum.audit.report.timing import round_time
from fedquorum.audit.text import byte_size, counted
from fedquorum.chain.spec import ChainSpec
from fedquorum.deploy.disk import bytes_needed
from fedquorum.deploy.watcher import Watcher
from fedquorum.node.events import (
    Evaluated,
    Event,
    Evidence,
    Refused,
    Rejected,
    Settled,
    Silent,
    Waiting,
)
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.reasons import Reason, in_words
from fedquorum.scoring.fixed import ONE

MOST_SUMMARY_ROWS = 50
MOST_NAMES = 5
NOTICE = "  ! "
ACCURACY_SECONDS = 2.0


@dataclass
class _Round:
    settled: Settled | None = None
    metrics: dict[str, float | None] | None = None
    settled_at: float = 0.0

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self.settled_at + ACCURACY_SECONDS


class Progress(Watcher):
    def __init__(self, to_resume: str = "see --resume") -> None:
        self._to_resume = to_resume
        self._run: RunFolder | None = None
        self._rounds: dict[int, _Round] = defaultdict(_Round)
        self._printed = self._last_round = 0
        self._said: set[object] = set()
        self._silent: set[int] = set()
        self._awaited: tuple[int, ...] = ()
        self._judged: set[tuple[str, int]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if self._run is None or isinstance(error, BrokenPipeError):
            return
        self._print_rounds(through=max(self._rounds, default=0))
        if error is None:
            self._summarise(self._run)
        elif self._run.path.is_dir():
            _say(f"Run folder: {self._run.path} (the committed rounds are kept; {self._to_resume})")

    @property
    def run(self) -> RunFolder | None:
        return self._run

    @property
    def _spec(self) -> ChainSpec:
        assert self._run
        return self._run.spec

    def begin(self, run: RunFolder, rounds: int, task_kind: str) -> None:
        self._run, self._last_round = run, rounds
        self._logs = Logs(run, from_end=True)
        spec, genesis = run.spec, run.spec.genesis
        _say(
            f"{counted(len(spec.ids), 'node')}, "
            f"{counted(len(spec.validators), 'validator')}, "
            f"strategy {genesis.strategy}, {counted(rounds, 'round')}"
        )
        _say(f"Task: {task_kind}")
        if privacy := genesis.privacy:
            _say(
                f"Privacy: epsilon {privacy.epsilon:g} at delta {privacy.delta:g}, "
                f"for {counted(privacy.rounds or 0, 'round')} of each device"
            )
        if run.manifest.mode == "live" and not spec.validators.tolerated:
            _say("With fewer than 4 validators, no faulty one is tolerated.")
        _say(f"Genesis {spec.hash}")
        needed, free = bytes_needed(run, rounds), shutil.disk_usage(run.path).free
        warning = f", but only {byte_size(free)} is free" if needed > free else ""
        _say(f"The run will take about {byte_size(needed)} of disk in {run.path}{warning}.")

    def serving(self, explorer: str, validators: Sequence[str]) -> None:
        self._say_once(f"Watch it at {explorer}; JSON-RPC at {' '.join(validators)}", prefix="")

    def notice(self, text: str) -> None:
        _say(NOTICE + text)

    def event(self, node: int, event: Event) -> None:
        name = self._spec.name
        match event:
            case Rejected(device=device, reason=reason):
                self._say_once(f"round {event.round}: left out {name(device)}'s update: {reason}")
            case Refused(leader=leader, reason=reason):
                self._say_once(f"round {event.round}: refused {name(leader)}'s block: {reason}")
            case Evidence(offender=offender, kind=kind):
                self._say_once(f"{name(offender)} signed two conflicting {kind} messages")
            case Silent(members=members):
                self._note_silence(set(members) - {node})
            case Waiting(members=members, seconds=seconds) if members != self._awaited:
                self._awaited = members
                self.notice(
                    f"waiting up to {seconds:.0f} s for {self._spec.names(members)} to start"
                )
            case _ if event.round > self._printed:
                self._collect(event)

    def _say_once(self, text: str, prefix: str = NOTICE) -> None:
        """Every validator reports the same thing."""
        if text not in self._said:
            self._said.add(text)
            _say(prefix + text)

    def _note_silence(self, silent: set[int]) -> None:
        spec = self._spec
        if silent - self._silent:
            heard = sum(index not in silent for index in spec.validators)
            stalled = "; no block can commit until more validators are back"
            self.notice(
                f"nothing is heard from {spec.names(silent)}"
                + (stalled if heard < spec.validators.quorum else "")
            )
        self._silent = silent

    def _collect(self, event: Event) -> None:
        figures = self._rounds[event.round]
        match event:
            case Settled():
                figures.settled, figures.settled_at = event, time.monotonic()
            case Evaluated(metrics=metrics):
                figures.metrics = metrics
        settled = sorted(number for number, each in self._rounds.items() if each.settled)
        for number in settled:
            # Accuracy comes after the commit, and never if the node that measures it dies.
            waiting = self._rounds[number].metrics is None
            if waiting and (number == settled[-1] or not self._rounds[number].overdue):
                break
            self._print_rounds(through=number)

    def _print_rounds(self, through: int) -> None:
        for number in sorted(number for number in self._rounds if number <= through):
            figures = self._rounds.pop(number)
            if figures.settled:
                if not self._printed:
                    _say("")
                self._printed = number
                _say(self._line(figures.settled, figures))
                self._note_decisions(figures.settled)

    def _note_decisions(self, settled: Settled) -> None:
        for change in settled.changes:
            self.notice(f"from round {settled.round + 1}, {change}")
        for validator in settled.far_off:
            self._say_once(f"{self._spec.name(validator)} attests figures far from the others'")
        if settled.vetoed:
            self.notice("the new model gave NaN or infinity, so the old one stays")
        judged = {("is passed over as leader", each) for each in settled.passed_over}
        judged |= {("is no longer waited for", each) for each in settled.unawaited}
        for verdict, member in sorted(judged - self._judged):
            self.notice(f"{self._spec.name(member)} {verdict}, until it is back")
        self._judged = judged

    def _line(self, settled: Settled, figures: _Round) -> str:
        spec = self._spec
        last = str(max(self._last_round, settled.round))
        width = max(len(spec.name(index)) for index in spec.validators)
        self._logs.read()
        timed = round_time(self._logs, settled.round)
        self._logs.rounds.pop(settled.round - 1, None)
        columns = [
            f"round {settled.round:>{len(last)}}/{last}",
            f"leader {spec.name(settled.leader):<{width}}",
            _quality(figures.metrics or {}),
            f"updates {settled.updates} in, {len(settled.missing)} missing",
        ]
        if timed:
            columns.append(f"training {timed.training:.2f} s")
            columns += [f"consensus {timed.consensus:.3f} s"] * bool(timed.consensus)
            columns += [counted(timed.view_changes, "view change")] * bool(timed.view_changes)
        if settled.missing:
            more = ", ..." if len(settled.missing) > MOST_NAMES else ""
            columns.append(f"(without {spec.names(settled.missing[:MOST_NAMES])}{more})")
        return "  ".join(columns)

    def _summarise(self, run: RunFolder) -> None:
        folder = shlex.quote(str(run.path))
        if not run.validators():
            if any(folder.index not in run.spec.ids.values() for folder in run.nodes()):
                return
            _say(f"\nThe run is complete. This device's folder: {run.path}")
            return
        with run.longest_chain() as store:
            block = store.block(store.height).block
        assert block.settlement
        members, state = run.spec.genesis.members, block.settlement.following
        reasons = in_words(block.settlement.reasons, run.spec.genesis.parts)
        width = max(len("device"), *(len(member.name) for member in members))
        if state.stopped:
            _say(f"\nStopped early: the validation loss was lowest in round {state.best_round}.")
        _say(f"\nRound {state.round - 1}, and the shares that it sets:")
        _say(f"{'device':<{width}}   score   shapley   weight  compute  bandwidth")
        rows = [
            row for row in enumerate(block.settlement.outcomes) if row[1].reason != Reason.NO_MEMBER
        ]
        for device, outcome in rows[:MOST_SUMMARY_ROWS]:
            reason = f"  {reasons[device]}".rstrip()
            _say(
                f"{members[device].name:<{width}}  {outcome.score / ONE:6.4f}  "
                f"{outcome.shapley / ONE:z8.4f}  {outcome.weight / ONE:7.1%}  "
                f"{state.compute_shares[device] / ONE:7.1%}  "
                f"{state.bandwidth_shares[device] / ONE:9.1%}{reason}"
            )
        if len(rows) > MOST_SUMMARY_ROWS:
            _say(f"... and {len(rows) - MOST_SUMMARY_ROWS} more")
        _say(f"\nLast block: {block.height}, {block.digest}\nRun folder: {run.path}\nNext:")
        for command in ("history", "audit", "report"):
            _say(f"  fedquorum {command} {folder}")
        _say(f"  fedquorum export {folder}{' --round best' * state.stopped} --to model.safetensors")


def _quality(metrics: dict[str, float | None]) -> str:
    if (accuracy := metrics.get("accuracy")) is not None:
        return f"accuracy {accuracy:6.2%}"
    for name in ("r2", "loss"):
        if (value := metrics.get(name)) is not None:
            return f"{name} {value:.4f}"
    return "accuracy      -"


def _say(text: str) -> None:
    print(text, flush=True)
