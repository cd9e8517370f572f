"""The evidence for one round's scores, as the page's inspector shows it."""

from collections import defaultdict
from typing import Any

from msgspec.structs import asdict

from fedquorum.audit.explain import BlockFacts, Explanation, explain
from fedquorum.audit.report.charts import labels
from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.report.timeline import timeline
from fedquorum.audit.source import Source
from fedquorum.contracts.bindings import events_in
from fedquorum.node.events import Rejected


def detail(rounds: Rounds, number: int) -> dict[str, Any]:
    source = rounds.source
    explained = explain(source, None, number)
    rejected: defaultdict[str, list[str]] = defaultdict(list)
    for node, event in rounds.logs.rounds[number].incidents:
        if isinstance(event, Rejected):
            rejected[source.spec.name(event.device)].append(
                f"{source.spec.name(node)} logged: {event.reason}."
            )
    first, outcomes = (
        explained[0],
        {each.row.device: _outcome(each, rejected[each.row.device]) for each in explained},
    )
    return {
        "attesters": next((list(each.attested) for each in explained if each.update), []),
        "outcomes": [outcomes.get(member.name) for member in source.spec.genesis.members],
        "blocks": [
            _block(source, first.settle, "Holds the attestations, scores, weights and shares."),
            _block(source, first.seal, "Fixed the round's updates before they were measured."),
        ],
        "timeline": timeline(labels(source.spec), rounds.logs, number),
    }


def _outcome(explained: Explanation, rejections: list[str]) -> dict[str, Any]:
    return {
        "standing": explained.row.standing,
        "reason": explained.reason,
        "sentences": [*explained.sentences, *rejections],
        "update": explained.update and explained.update.hash,
        "reported_loss": explained.update and explained.update.reported_loss,
        "scale": explained.scale,
        "criteria": explained.criteria,
        "attested": {
            name: [median, *(figures[name] for figures in explained.attested.values())]
            for name, median in explained.medians.items()
        },
    }


def _block(source: Source, facts: BlockFacts, purpose: str) -> dict[str, Any]:
    certified, members = source.block(facts.height), source.spec.at(facts.height).genesis.members
    return asdict(facts) | {
        "purpose": purpose,
        "parent": certified.block.parent,
        "state_root": certified.block.state_root,
        "events": events_in(source.logs(facts.height, facts.height), certified.block.protocol),
        "votes": [
            (members[vote.sender].name, members[vote.sender].address, vote.signature.hex())
            for vote in certified.commits
        ],
    }
