"""What the page says about a run as a whole."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from fedquorum.audit.report.charts import COLOURS, TIME_PARTS, charts, labels
from fedquorum.audit.report.glossary import FIGURES
from fedquorum.audit.report.incidents import Incident, logged_incidents
from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.report.summary import device_totals, latest, state_of, totals
from fedquorum.audit.text import byte_size, counted
from fedquorum.chain.blocks import round_of


def view(rounds: Rounds) -> dict[str, Any]:
    spec, summed = rounds.run.spec, totals(rounds)
    genesis, done = spec.genesis, len(rounds.settled)
    size = f"{counted(len(spec.ids), 'device')}, {counted(len(spec.validators), 'validator')}"
    wall = summed.get("wall_seconds") or 1
    return {
        "title": rounds.run.path.resolve().name,
        "subtitle": f"{rounds.run.manifest.mode.capitalize()} run of {genesis.strategy} · {size}",
        "genesis": spec.hash,
        "state": state_of(rounds),
        "failure": rounds.ending.cause,
        "privacy": genesis.privacy,
        "rules": {"parts": genesis.parts, "criteria_weights": genesis.rules.criteria_weights},
        "glossary": FIGURES,
        "changes": [
            (round_of(epoch.first_height), epoch.amendments[-1], text)
            for epoch in reversed(list(spec.epochs()))
            for text in epoch.changes_in_words
        ],
        "progress": f"{done:,} of {counted(rounds.planned, 'round')} settled",
        "headlines": [
            {"label": label, "value": value, "note": note}
            for label, value, note in _headlines(rounds, summed)
        ],
        "notes": list(_notes(rounds)),
        "unsettled": _unsettled(rounds),
        "parts": [
            asdict(part) | {"key": key, "share": seconds / wall, "total": _duration(seconds)}
            for key, part in TIME_PARTS.items()
            for seconds in [summed.get(f"{key}_seconds", 0)]
        ],
        "charts": charts(rounds),
        "devices": device_totals(rounds),
        "labels": labels(spec),
        "colours": COLOURS,
    }


def _headlines(rounds: Rounds, summed: dict[str, float]) -> Iterator[tuple[str, str, str]]:
    qualities = (("accuracy", "accuracy", ".2%"), ("r2", "R²", ".4f"), ("loss", "loss", ".4g"))
    for name, label, style in qualities:
        if found := latest(rounds, f"test_{name}"):
            yield f"Test {label}", format(found[1], style), f"after round {found[0]}"
            if worst := latest(rounds, f"worst_site_{name}"):
                site = rounds.settled[worst[0] - 1].figures["worst_site"]
                yield (
                    "At the worst site",
                    format(worst[1], style),
                    f"{site}, after round {worst[0]}",
                )
            break
    if found := latest(rounds, "personal_accuracy"):
        yield "Personal accuracy", f"{found[1]:.2%}", f"mean of the devices in round {found[0]}"
    if wall := summed.get("wall_seconds"):
        timed = sum("wall_seconds" in each.figures for each in rounds.settled)
        yield "Wall time", _duration(wall), f"{_duration(wall / timed)} a round"
        for key in ("training", "consensus"):
            seconds = summed[f"{key}_seconds"]
            if key == "consensus" and rounds.logs.simulated:
                yield "Time in consensus", "none", "the rounds were simulated"
            else:
                note = f"{_duration(seconds / timed)} a round"
                yield f"Time in {key}", f"{seconds / wall:.1%}", note
    if "bytes" in summed:
        yield "Data sent", byte_size(summed["bytes"]), f"in {summed['messages']:,} messages"
    count = sum(len(each.incidents) for each in rounds.settled) + len(_unsettled(rounds))
    changes = counted(summed.get("view_changes", 0), "view change")
    yield "Incidents", f"{count:,}", "the run failed" if rounds.ending.cause else changes


def _unsettled(rounds: Rounds) -> list[Incident]:
    """Those of the round that is going, or in which the run ended."""
    number = len(rounds.settled) + 1
    logged = (
        logged_incidents(rounds.run.spec, rounds.logs, number) if number <= rounds.planned else []
    )
    return [*logged, *([Incident("failure", rounds.ending.cause)] if rounds.ending.cause else [])]


def _notes(rounds: Rounds) -> Iterator[str]:
    spec, logs, done = rounds.run.spec, rounds.logs, len(rounds.settled)
    members = len(spec.ids)
    if not done:
        yield "No round is settled in this folder yet."
    elif logs.simulated:
        yield (
            "A simulated run has no network and no consensus. Its aggregation includes writing the "
            "chain, and its training counts only the time that the round had to wait for it."
        )
    elif len(logs.nodes) < members:
        yield (
            f"This folder has the logs of {len(logs.nodes)} of {members} nodes. The others' "
            "training counts as waiting for devices, and their traffic is not counted."
        )
    if untimed := sum("wall_seconds" not in each.figures for each in rounds.settled[:-1]):
        yield f"The logs give no times for {counted(untimed, 'round')}."
    if not logs.simulated and not spec.validators.tolerated:
        yield "With fewer than 4 validators, no faulty one is tolerated."


def _duration(seconds: float) -> str:
    for unit, length, least in (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.9995)):
        if seconds >= least:
            return f"{seconds / length:.3g} {unit}"
    return f"{1000 * seconds:.3g} ms"
