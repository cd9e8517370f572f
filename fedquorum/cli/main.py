"""The `fedquorum` command: it finds the subcommand, and turns errors into exit statuses."""

import importlib
import os
import sys
from argparse import Action, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any

from fedquorum.api import interrupts
from fedquorum.audit.text import printable
from fedquorum.errors import FedquorumError

# Each is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`.
COMMANDS = {
    "run": "train on a live network of local processes",
    "simulate": "the same rounds and results in one process, for many devices",
    "compare": "run strategies x scenarios x seeds, and tabulate them",
    "history": "show the scores, weights and shares that the chain holds",
    "contributions": "show what each device has contributed, and divide a budget",
    "audit": "verify a run by replaying it",
    "report": "write a run's times, accuracy and scores as one HTML page",
    "serve": "offer a run over JSON-RPC and in a browser",
    "predict": "apply a run's model to a new table, array or folder of images",
    "export": "save a committed model as a safetensors state dict",
    "prune": "drop old updates to free disk space",
    "init": "write a starter config and task",
    "keygen": "make a party's key and public card, for a network across hosts",
    "genesis": "join the parties' cards into a genesis",
    "node": "run one party's node",
    "members": "list the members of a network, and propose or approve a change of them",
}


EXAMPLES = {
    "run": "--nodes 10 --rounds 20 --out runs/ten",
    "simulate": "--nodes 100 --set rules.invited=10",
    "compare": "--strategies quorum,fedavg --scenarios plain,flipped --seeds 1,2",
    "history": "runs/ten --device node-3 --round 5 --explain",
    "contributions": "runs/ten --budget 2500.50",
    "audit": "runs/ten --genesis HASH",
    "report": "runs/ten --plots figures",
    "serve": "runs/ten --port 8545",
    "predict": "runs/ten new-patients.csv --to predictions.csv",
    "export": "runs/ten --to model.safetensors",
    "prune": "runs/ten --keep 5",
    "init": "my-task",
    "keygen": "network.toml --name north --broker north.example.org:8883",
    "genesis": "network.toml --cards cards",
    "node": "network.toml --hash HASH",
    "members": "propose add cards/clinic.card",
}


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        print("fedquorum", importlib.import_module("importlib.metadata").version("fedquorum"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with interrupts.interruptible(lambda: print("interrupted", file=sys.stderr, flush=True)):
            arguments = _parse(list(sys.argv[1:] if argv is None else argv))

            from fedquorum.api.reporting import reporting

            with reporting():
                status: int = arguments.command(arguments)
                sys.stdout.flush()
            return status
    except FedquorumError as error:
        # It may quote a damaged file or a stranger's server.
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        # The reader, such as `head`, has left.
        return 1
    except KeyboardInterrupt:
        return interrupts.EXIT_STATUS
    finally:
        _drop_unwritable_output()


def _parse(words: list[str]) -> Namespace:
    parser = ArgumentParser(
        prog="fedquorum",
        description="Federated learning in which no party has to be trusted.",
        epilog="Exit status: 0 done, 1 the run or the check failed, 2 bad usage or input.",
        suggest_on_error=True,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"example:\n  fedquorum {name} {EXAMPLES[name]}",
            formatter_class=RawDescriptionHelpFormatter,
        )
        if words[:1] == [name]:
            module = importlib.import_module(f"fedquorum.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(command=module.run)
    return parser.parse_args(words or ["--help"])


def _drop_unwritable_output() -> None:
    """Python would complain when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
