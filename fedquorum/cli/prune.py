"""`fedquorum prune`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.api.reading import prune
from fedquorum.audit.prune import KEPT_ROUNDS
from fedquorum.cli.options import whole_number


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--keep",
        type=whole_number,
        default=KEPT_ROUNDS,
        metavar="N",
        help="how many of the last rounds keep their updates (default: %(default)s)",
    )


def run(arguments: Namespace) -> int:
    pruned = prune(arguments.folder, arguments.keep)
    print(f"Dropped {pruned.files} copies of updates, {pruned.bytes / 1e6:.1f} MB.")
    if pruned.through:
        print(f"All models are kept, but no audit can rebuild those up to round {pruned.through}.")
    return 0
