"""`fedquorum history`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedquorum.audit.text import aligned, printable
from fedquorum.cli.options import whole_number
from fedquorum.errors import InputError

if TYPE_CHECKING:
    from fedquorum.audit.explain import BlockFacts, Explanation
    from fedquorum.audit.history import Row
    from fedquorum.protocol.genesis import Genesis

HEADINGS = "round device score shapley weight standing compute bandwidth model leader epsilon"
HASH_DIGITS = 8


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("location", metavar="DIR_OR_URL", help="a run folder, or a validator's JSON-RPC address")
    add("--device", metavar="D", help="only this one, by name or index")
    add("--round", type=whole_number, metavar="R", help="only this one")
    add("--format", choices=("table", "csv", "json"), default="table")
    add("--explain", action="store_true", help="say how each row came about")


def run(arguments: Namespace) -> int:
    if arguments.explain and arguments.format == "csv":
        raise InputError("an explanation does not fit in CSV; use --format table or json")

    import msgspec

    from fedquorum.api.reading import explain, history
    from fedquorum.audit.history import to_csv

    wanted = arguments.location, arguments.device, arguments.round
    if arguments.format == "json":
        found = explain(*wanted)[0] if arguments.explain else history(*wanted)
        print(msgspec.json.format(msgspec.json.encode(found)).decode())
    elif arguments.format == "csv":
        sys.stdout.write(to_csv(history(*wanted)))
    elif arguments.explain:
        explanations, genesis = explain(*wanted)
        for explanation in explanations:
            print(*map(printable, _explained(explanation, genesis)), "", sep="\n")
    else:
        rows = list(map(_cells, history(*wanted)))
        headings = HEADINGS.split()[: len(rows[0]) if rows else -1]
        print(*aligned([headings, *rows], (1, 5, 8, 9)), sep="\n")
    return 0


def _cells(row: Row) -> list[str]:
    return [
        str(row.round),
        row.device,
        f"{row.score:.4f}",
        f"{row.shapley:z.4f}",
        f"{row.weight:.2%}",
        row.standing,
        f"{row.compute_share:.2%}",
        f"{row.bandwidth_share:.2%}",
        row.model_hash[:HASH_DIGITS],
        row.leader,
        *([] if row.epsilon is None else [f"{row.epsilon:.3f}"]),
    ]


def _explained(explanation: Explanation, genesis: Genesis) -> Iterator[str]:
    row, parts = explanation.row, genesis.parts
    yield f"Round {row.round}, {row.device}: {row.standing}. {explanation.reason}".rstrip()
    yield from (f"  {sentence}" for sentence in explanation.sentences)
    for validator, reason in explanation.rejections.items():
        yield f"  The log of {validator} says that it rejected the update: {reason}"
    if update := explanation.update:
        reported = f"a reported loss of {update.reported_loss:.6g}"
        spent = reported if row.epsilon is None else f"epsilon {row.epsilon:.3f} spent so far"
        yield f"  Update {update.hash}, with {spent}"
        if explanation.medians:
            figures = [*explanation.attested.items(), ("median", explanation.medians)]
            table = [[name, *(f"{value:.6g}" for value in each.values())] for name, each in figures]
            for line in aligned([["attested by", *explanation.medians], *table], (0,)):
                yield f"    {line}"
        criteria = zip(
            explanation.criteria.items(), genesis.rules.criteria_weights or (), strict=False
        )
        yield "  Criteria, capped: " + ", ".join(
            f"{name.replace('_', ' ')} {value:.6g} (x{weight})"
            for (name, value), weight in criteria
        )
        yield f"  Score {row.score:.6g}, by the ranking {parts.ranking}"
        yield f"  Shapley value {row.shapley:.6g}, by the valuation {parts.valuation}"
        yield (
            f"  Weight {row.weight:.2%}, by the selection {parts.selection} "
            f"and the weighting {parts.weighting}"
        )
        if explanation.scale != 1:
            yield f"  Change scaled by {explanation.scale:.6g}, by the clipping {parts.clipping}"
    yield (
        f"  Next shares: compute {row.compute_share:.2%} and bandwidth {row.bandwidth_share:.2%}, "
        f"by the allocation {parts.allocation}"
    )
    yield from _block("Sealed", explanation.seal)
    yield from _block("Settled", explanation.settle)


def _block(verb: str, block: BlockFacts) -> Iterator[str]:
    yield (
        f"  {verb} in block {block.height}, led by {block.leader}, "
        f"signed in view {block.view} by {', '.join(block.signers)}"
    )
    yield f"    digest    {block.digest}"
    yield f"    EVM hash  0x{block.evm_hash}"
