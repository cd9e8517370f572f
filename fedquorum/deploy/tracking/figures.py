"""The report's figures of a round, as named numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from fedquorum.audit.report.logs import RoundLog
from fedquorum.audit.report.rounds import Round, Rounds

MOST_DEVICES = 32
LONGEST_NAME = 100


def figures_by_round(
    rounds: Rounds, first: int, version: int
) -> Iterator[tuple[int, dict[str, float]]]:
    """Those of the rounds from `first` on that may have changed since `version`."""
    if rounds.run.validators():
        names = _series_names([member.name for member in rounds.run.spec.genesis.members])
        for each in rounds.settled[first - 1 :]:
            if each.version > version:
                yield each.round, _numbers(each.figures) | _of_devices(each, names)
    elif rounds.version > version:
        for number, log in rounds.logs.rounds.items():
            if number >= first and log.settled:
                yield number, _of_this_device(log)


def _of_devices(settled: Round, names: Sequence[str]) -> dict[str, float]:
    figures: dict[str, float] = {}
    for figure, values in settled.devices.items():
        series = {n: value for n, value in zip(names, values, strict=True) if value is not None}
        if series and len(names) > MOST_DEVICES:
            known = list(series.values())
            series = {"min": min(known), "median": median(known), "max": max(known)}
        figures |= {f"{_safe(figure)}/{name}": value for name, value in series.items()}
    return figures


def _of_this_device(log: RoundLog) -> dict[str, float]:
    """A party that does not validate has only its own log."""
    assert log.settled
    spans = [span for node in log.sittings for span in log.spans(node)]
    return _numbers(
        {"updates": log.settled.updates, "selected": log.settled.selected}
        | {f"own_{span.phase}_seconds": span.end - span.start for span in spans}
        | {f"own_{name}": value for own in log.submitted.values() for name, value in own.items()}
    )


def _numbers(figures: Mapping[str, object]) -> dict[str, float]:
    return {_safe(name): value for name, value in figures.items() if isinstance(value, int | float)}


def _series_names(names: Sequence[str]) -> list[str]:
    safe = list(map(_safe, names))
    return safe if len(set(safe)) == len(safe) else [f"{i} {name}" for i, name in enumerate(safe)]


def _safe(name: str) -> str:
    """MLflow refuses most other characters, and both trackers read a slash as a path."""
    return re.sub(r"[^\w -]", "_", name)[:LONGEST_NAME]
