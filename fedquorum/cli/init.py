"""`fedquorum init`: a starter project."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.api.starter import init


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="it is made if need be")


def run(arguments: Namespace) -> int:
    config, task = init(arguments.folder)
    print(f"Wrote {config} and {task}. Put your model and data in the task, or try it as it is:")
    print(f"  fedquorum run {shlex.quote(str(config))}")
    return 0
