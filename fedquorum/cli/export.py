"""`fedquorum export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.cli.options import round_or_best


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--to", type=Path, required=True, metavar="FILE", help="a new file")
    parser.add_argument(
        "--round",
        type=round_or_best,
        metavar="R",
        help="0 is the initial model, and best that of least validation loss (default: latest)",
    )


def run(arguments: Namespace) -> int:
    from fedquorum.api.reading import export

    round_number = export(arguments.folder, arguments.to, arguments.round)
    print(f"Saved the model of round {round_number} to {arguments.to}")
    return 0
