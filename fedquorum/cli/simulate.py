"""`fedquorum simulate`."""

from argparse import ArgumentParser, Namespace

from fedquorum.cli.options import overrides_from
from fedquorum.cli.run import add_arguments as add_run_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="train on this Dask cluster, not the local cores"
    )


def run(arguments: Namespace) -> int:
    from fedquorum.api.runs import simulate

    overrides = overrides_from(arguments)
    simulate(arguments.config, overrides, arguments.out, arguments.resume, arguments.scheduler)
    return 0
