"""`fedquorum export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--to", type=Path, required=True, metavar="FILE", help="a new file")
    parser.add_argument(
        "--round", type=int, metavar="R", help="0 is the initial model (default: the latest)"
    )


def run(arguments: Namespace) -> int:
    if arguments.to.exists():
        raise InputError(f"{arguments.to} exists already; choose another --to")

    import safetensors.torch

    from fedquorum.audit.export import committed_model
    from fedquorum.files import write_durably
    from fedquorum.node.folder import RunFolder

    round_number, state = committed_model(RunFolder(arguments.folder), arguments.round)
    try:
        write_durably(arguments.to, safetensors.torch.save(state))
    except OSError as error:
        raise InputError(f"cannot write {arguments.to}: {error.strerror}") from None
    print(f"Saved the model of round {round_number} to {arguments.to}")
    return 0
