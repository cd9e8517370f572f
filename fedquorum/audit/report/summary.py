"""A whole run's figures, as JSON and CSV."""

from typing import Any

import msgspec

from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.report.timing import PARTS
from fedquorum.audit.text import csv_text

SUMMED = (
    *(f"{part}_seconds" for part in ("wall", *PARTS)),
    "modelled_time",
    "view_changes",
    "messages",
    "bytes",
    "dropped_messages",
)
FAIRNESS = ("mean_loss", "loss_variance", "largest_tenth_loss", "worst_tenth_loss")


def state_of(rounds: Rounds) -> str:
    """`running`, `finished`, `stopped` or `failed`."""
    is_finished = rounds.ending.state == "stopped" and len(rounds.settled) == rounds.planned
    return "finished" if is_finished else rounds.ending.state


def totals(rounds: Rounds) -> dict[str, float]:
    return {
        column: round(sum(each.figures.get(column, 0) for each in rounds.settled), 9)
        for column in SUMMED
        if column in rounds.columns
    }


def latest(rounds: Rounds, column: str) -> tuple[int, float] | None:
    """The last round that has the figure, and its value."""
    having = (each for each in reversed(rounds.settled) if column in each.figures)
    return next(((each.round, each.figures[column]) for each in having), None)


def device_totals(rounds: Rounds) -> list[dict[str, Any]]:
    spec = rounds.run.spec
    members = zip(spec.genesis.members, rounds.totals, strict=True)
    given = sum(total.weight for total in rounds.totals) or 1
    tested = dict.fromkeys(name for total in rounds.totals for name in total.tested)
    return [
        {
            "device": member.name,
            "address": member.address,
            "validator": index in spec.validators,
            "first_round": member.first_round or None,
            "last_round": member.last_round,
            "samples": member.samples,
            "selection_rate": total.selected / max(1, total.rounds),
            "missed_rounds": total.missed,
            "mean_score": total.score / total.scored if total.scored else None,
            "mean_weight": total.weight / max(1, total.rounds),
            "contribution": total.weight / given,
            "shapley_total": total.shapley,
            "last_loss": total.last_loss,
            **({"epsilon": total.epsilon} if spec.genesis.privacy else {}),
            "site_round": total.tested_round or None,
            **{f"site_{name}": total.tested.get(name) for name in tested},
        }
        for index, (member, total) in enumerate(members)
    ]


def to_json(rounds: Rounds) -> str:
    spec, settled = rounds.run.spec, rounds.settled
    last = settled[-1].figures if settled else {}
    unknown = [None] * len(spec.genesis.members)
    series = {
        column: [each.devices.get(column, unknown) for each in settled]
        for column in dict.fromkeys(column for each in settled for column in each.devices)
    }
    document = {
        "genesis": spec.hash,
        "mode": rounds.run.manifest.mode,
        "strategy": spec.genesis.strategy,
        "planned_rounds": rounds.planned,
        "state": state_of(rounds),
        "failure": rounds.ending.cause or None,
        "totals": totals(rounds),
        "fairness": {name: last.get(name) for name in FAIRNESS},
        "rounds": _records(rounds),
        "devices": device_totals(rounds),
        "incidents": [
            {"round": each.round, "kind": incident.kind, "text": incident.text}
            for each in settled
            for incident in each.incidents
        ],
        "by_round_and_device": series,
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def to_csv(rounds: Rounds) -> str:
    """A row for each round. Every heading that a user names has a prefix."""
    return csv_text([["round", *rounds.columns], *(row.values() for row in _records(rounds))])


def _records(rounds: Rounds) -> list[dict[str, Any]]:
    return [
        {"round": each.round} | {column: each.figures.get(column) for column in rounds.columns}
        for each in rounds.settled
    ]
