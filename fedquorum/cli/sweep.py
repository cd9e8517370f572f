"""`fedquorum compare --sweep`: live runs over ranges of settings."""

from collections.abc import Sequence

from fedquorum.api.comparisons import Records, listed
from fedquorum.cli.tables import print_table
from fedquorum.config.limits import shortened
from fedquorum.config.loading import parse_assignment
from fedquorum.errors import InputError

# A figure's heading, the factor on its value, and its decimals.
COLUMNS = {
    "wall_seconds": ("round s", 1, 3),
    "training_seconds": ("training s", 1, 3),
    "consensus_seconds": ("consensus s", 1, 3),
    "consensus_share": ("consensus %", 100, 1),
    "view_changes": ("view changes", 1, 1),
    "messages": ("messages", 1, 0),
    "bytes": ("MB sent", 1e-6, 2),
    "gas": ("gas", 1, 0),
}


def ranges_from(texts: Sequence[str]) -> dict[str, list[str]]:
    ranges = {}
    for text in texts:
        if "=" not in text:
            raise InputError(
                f"--sweep takes KEY=A,B, such as network.validators=4,7, not {shortened(text)!r}"
            )
        key, values = parse_assignment(text)
        if key in ranges:
            raise InputError(f"--sweep needs one list of values for {key}")
        ranges[key] = list(map(str, values)) if isinstance(values, list) else listed(str(values))
    return ranges


def print_sweep(table: Records, swept: Sequence[str]) -> None:
    labels = [*swept, "strategy", "scenario", "seed"]
    rows = (
        [str(record[label]) for label in labels]
        + [f"{scale * record[name]:.{digits}f}" for name, (_, scale, digits) in COLUMNS.items()]
        for record in table
    )
    print_table(labels, (heading for heading, _, _ in COLUMNS.values()), rows)
    print("\nMeans for a round, without the first.")
