"""`fedquorum run`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.cli.options import add_config_arguments, overrides_from


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the run folder (default: a new one under runs/)"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on in --out; more --rounds extend the run"
    )


def run(arguments: Namespace) -> int:
    from fedquorum.api import runs

    runs.run(arguments.config, overrides_from(arguments), arguments.out, arguments.resume)
    return 0
