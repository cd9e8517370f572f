"""What went wrong in a round, in words."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct

from fedquorum.audit.explain import Explanation
from fedquorum.audit.report.logs import Logs
from fedquorum.audit.source import Source
from fedquorum.chain.spec import ChainSpec
from fedquorum.node.events import Evidence, Refused, Rejected, Silent, Started
from fedquorum.protocol.settlement import far_off

MOST_NAMES = 8


class Incident(Struct, frozen=True):
    kind: str
    text: str


def recorded_incidents(source: Source, explained: Sequence[Explanation]) -> list[Incident]:
    spec = source.spec
    incidents, ids = [], {member.name: member.id for member in spec.genesis.members}
    for block in (explained[0].seal, explained[0].settle):
        if block.view:
            replaced = _names(spec, {ids[name] for name in block.replaced})
            text = (
                f"Block {block.height} did not commit under {replaced}, but in view {block.view}."
            )
            incidents.append(Incident("view change", text))
    if missing := [ids[each.row.device] for each in explained if each.row.standing == "missing"]:
        text = f"No valid update came in time from {_names(spec, missing)}."
        incidents.append(Incident("missing update", text))
    attestations = source.block(explained[0].settle.height).block.attestations()
    if liars := far_off({validator: each.figures for validator, each in attestations.items()}):
        text = f"The figures of {_names(spec, liars)} are far from the others'. The median counts."
        incidents.append(Incident("outlying attestation", text))
    return incidents


def logged_incidents(spec: ChainSpec, logs: Logs, number: int) -> list[Incident]:
    """Several validators log the same thing, which is told once."""
    witnesses: dict[tuple[str, str], set[int]] = defaultdict(set)
    restarted: set[int] = set()
    silent: set[int] = set()
    name = spec.name
    for node, event in logs.rounds[number].incidents:
        match event:
            case Rejected(device=device, reason=reason):
                witnesses["rejected update", f"The update of {name(device)}: {reason}"].add(node)
            case Refused(leader=leader, reason=reason):
                witnesses["refused block", f"A proposal of {name(leader)}: {reason}"].add(node)
            case Evidence(offender=offender, kind=kind):
                text = f"{name(offender)} signed two conflicting {kind.replace('_', '-')} messages"
                witnesses["double signing", text].add(node)
            case Silent(members=members):
                silent.update(members)
            case Started():
                restarted.add(node)
    incidents = [
        Incident(kind, text + ("." if logs.simulated else f" (seen by {_names(spec, nodes)})."))
        for (kind, text), nodes in witnesses.items()
    ]
    if silent:
        incidents.append(Incident("silence", f"Nothing was heard from {_names(spec, silent)}."))
    if restarted:
        who = "The run" if restarted == logs.nodes else _names(spec, restarted)
        incidents.append(Incident("restart", f"{who} started again."))
    return incidents


def _names(spec: ChainSpec, members: Collection[int]) -> str:
    more = len(members) - MOST_NAMES
    return spec.names(sorted(members)[:MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
