"""`fedquorum predict`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.audit.text import counted
from fedquorum.cli.options import round_or_best


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "input", type=Path, metavar="INPUT", help="a table, an .npy or .npz file, or images"
    )
    parser.add_argument("--to", type=Path, required=True, metavar="FILE", help="a new CSV file")
    parser.add_argument(
        "--round",
        type=round_or_best,
        metavar="R",
        help="a number, or best (default: the latest)",
    )
    parser.add_argument(
        "--task", type=Path, metavar="FILE", help="your own copy of the run's task file"
    )


def run(arguments: Namespace) -> int:
    from fedquorum.api.predicting import to_file

    round_number, rows = to_file(
        arguments.folder, arguments.input, arguments.to, arguments.round, arguments.task
    )
    print(f"Saved {counted(rows, 'prediction')} of round {round_number}'s model to {arguments.to}")
    return 0
