"""Why a device got its score, weight and shares in a round, from the round's two blocks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from msgspec import Struct

from fedquorum.audit.history import Row, history
from fedquorum.audit.sentences import Sentences
from fedquorum.audit.source import Source
from fedquorum.chain.blocks import Certified, seal_height, settle_height
from fedquorum.errors import InputError, RuleError
from fedquorum.node.events import EventReader, Rejected
from fedquorum.protocol.messages import Kind
from fedquorum.protocol.reasons import in_words
from fedquorum.protocol.records import Figures
from fedquorum.protocol.settlement import medians
from fedquorum.scoring.fixed import ONE

# The unit of each criterion after the first, in the order of `Outcome.criteria`.
CRITERIA = {"samples": 1, "compute_share": ONE, "age": 1}

Rejections = Mapping[tuple[int, int], dict[str, str]]


class BlockFacts(Struct, frozen=True):
    height: int
    digest: str
    """What the validators signed."""
    evm_hash: str
    leader: str
    view: int
    """How many leaders were replaced before it committed."""
    signers: tuple[str, ...]
    replaced: tuple[str, ...]
    """The leaders of the views before that."""


class UpdateFacts(Struct, frozen=True):
    hash: str
    size: int
    reported_loss: float


class Explanation(Struct, frozen=True):
    row: Row
    reason: str
    """The rule that left it out, in words; empty if it was selected."""
    sentences: tuple[str, ...]
    """Why it got its weight or none, and what would change that."""
    rejections: dict[str, str]
    """By validator, why it rejected the update. This is from its own log, which nobody signs."""
    update: UpdateFacts | None
    """None unless it was sealed; the figures below are then empty."""
    attested: dict[str, dict[str, float]]
    """By validator and figure."""
    medians: dict[str, float]
    criteria: dict[str, float]
    """The capped inputs of its score."""
    scale: float
    """The factor on its change of the parameters: below 1 when that was clipped."""
    seal: BlockFacts
    settle: BlockFacts


def explain(
    source: Source,
    device: str | int | None = None,
    round_number: int | None = None,
    *,
    in_sentences: bool = True,
) -> list[Explanation]:
    """One for each row of `history`."""
    rows = history(source, device, round_number)
    rejections = _rejections(source) if any(row.standing == "missing" for row in rows) else {}
    explanations: list[Explanation] = []
    for number, group in groupby(rows, key=lambda row: row.round):
        try:
            explanations += _explain_round(source, number, list(group), rejections, in_sentences)
        except RuleError as error:
            raise InputError(f"round {number} of {source.name} is damaged: {error}") from None
    return explanations


def _explain_round(
    source: Source, number: int, rows: Sequence[Row], rejections: Rejections, in_sentences: bool
) -> Iterator[Explanation]:
    spec = source.spec.at(seal_height(number))
    indices = {member.name: index for index, member in enumerate(spec.genesis.members)}
    seal, settle = source.block(seal_height(number)), source.block(settle_height(number))
    blocks = _facts(source, seal), _facts(source, settle)
    headers, settlement = seal.block.headers(), settle.block.settlement
    places = {device: place for place, device in enumerate(headers)}
    spec.check_quorum(settle.block.messages, Kind.ATTESTATION, settle_height(number))
    attested = {spec.name(v): each.figures for v, each in settle.block.attestations().items()}
    shapes = {tuple((name, len(each[name])) for name in sorted(each)) for each in attested.values()}
    if len(shapes) > 1 or any(length != len(headers) for _, length in shapes.pop()):
        raise RuleError("its attestations do not fit its seal")
    if settlement is None or len(settlement.outcomes) != len(indices):
        raise RuleError("it has no outcome for each member")
    middle = medians(list(attested.values()))
    reasons = in_words(settlement.reasons, spec.genesis.parts)
    sentences = Sentences(spec.genesis, settlement.outcomes, list(headers), middle)
    units = {"merit" if spec.genesis.rules.loss == "merit" else "loss_advantage": ONE, **CRITERIA}
    for row in rows:
        device = indices[row.device]
        outcome, header = settlement.outcomes[device], headers.get(device)
        criteria = zip(units.items(), outcome.criteria, strict=True)
        yield Explanation(
            row,
            reasons[device],
            sentences.of(device) if in_sentences else (),
            rejections.get((number, device), {}),
            UpdateFacts(header.update, header.size, header.loss / ONE) if header else None,
            {name: _at(each, places[device]) for name, each in attested.items() if header},
            _at(middle, places[device]) if header else {},
            {name: value / unit for (name, unit), value in criteria if header},
            outcome.scale / ONE,
            *blocks,
        )


def _at(figures: Figures, place: int) -> dict[str, float]:
    return {name: figures[name][place] / ONE for name in sorted(figures)}


def _facts(source: Source, certified: Certified) -> BlockFacts:
    spec = source.spec.at(certified.block.height)
    spec.check_certificate(certified)
    block, commits = certified.block, certified.commits
    if block.proposer not in spec.validators:
        raise RuleError("its proposer is no validator")
    leader, signers = spec.name(block.proposer), (spec.name(vote.sender) for vote in commits)
    view = commits[0].view
    parent = source.block(block.height - 1).block if view and block.height > 1 else None
    replaced = tuple(map(spec.name, sorted(spec.leaders(parent)[:view])))
    return BlockFacts(
        block.height, block.digest, block.evm_hash, leader, view, tuple(signers), replaced
    )


def _rejections(source: Source) -> Rejections:
    found: dict[tuple[int, int], dict[str, str]] = defaultdict(dict)
    for folder in source.run.validators() if source.run else ():
        for event in EventReader(folder.events).read():
            if isinstance(event, Rejected):
                found[event.round, event.device][source.spec.name(folder.index)] = event.reason
    return found
