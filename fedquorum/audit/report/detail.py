"""The evidence for one round's scores, as the page's inspector shows it."""

from typing import Any

from msgspec.structs import asdict

from fedquorum.audit.explain import BlockFacts, Explanation, explain
from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.report.timeline import timeline
from fedquorum.audit.source import Source


def detail(rounds: Rounds, number: int) -> dict[str, Any]:
    source = rounds.source
    explained = explain(source, None, number)
    first = explained[0]
    return {
        "attesters": next((list(each.attested) for each in explained if each.update), []),
        "outcomes": list(map(_outcome, explained)),
        "blocks": [
            _block(source, first.settle, "Holds the attestations, scores, weights and shares."),
            _block(source, first.seal, "Fixed the round's updates before they were measured."),
        ],
        "timeline": timeline(source.spec, rounds.logs, number),
    }


def _outcome(explained: Explanation) -> dict[str, Any]:
    return {
        "verdict": " ".join(
            filter(
                None,
                [f"{explained.row.standing.capitalize()}.", explained.reason, *explained.sentences],
            )
        ),
        "update": explained.update and explained.update.hash,
        "scale": explained.scale,
        "criteria": explained.criteria,
        "attested": {
            name: [median, *(figures[name] for figures in explained.attested.values())]
            for name, median in explained.medians.items()
        },
    }


def _block(source: Source, facts: BlockFacts, purpose: str) -> dict[str, Any]:
    certified = source.block(facts.height)
    return asdict(facts) | {
        "purpose": purpose,
        "parent": certified.block.parent,
        "state_root": certified.block.state_root,
        "votes": [
            {"member": vote.sender, "signature": vote.signature.hex()} for vote in certified.commits
        ],
    }
