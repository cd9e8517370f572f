"""`fedquorum serve`: a run folder over JSON-RPC and in a browser."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.api.reading import ETHEREUM_PORT, serve
from fedquorum.cli.options import whole_number


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run, finished or still going")
    parser.add_argument(
        "--port",
        type=whole_number,
        default=ETHEREUM_PORT,
        metavar="P",
        help="the port on this machine; 0 takes any free one (default: %(default)s)",
    )


def run(arguments: Namespace) -> int:
    serve(arguments.folder, arguments.port)
    return 0
