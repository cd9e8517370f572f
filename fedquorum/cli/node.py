"""`fedquorum node`"""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from fedquorum.cli.keygen import add_keys_argument
from fedquorum.cli.options import add_config_arguments, overrides_from
from fedquorum.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--genesis",
        type=Path,
        default="genesis",
        metavar="DIR",
        help="the genesis folder (default: genesis)",
    )
    parser.add_argument("--hash", help="refuse any genesis but the one with this hash")
    add_keys_argument(parser)
    parser.add_argument(
        "--out",
        type=Path,
        default="run",
        metavar="DIR",
        help="this party's run folder, in which the same command resumes (default: run)",
    )
    broker = parser.add_mutually_exclusive_group()
    broker.add_argument(
        "--listen", metavar="HOST:PORT", help="bind this, and not the address on the card"
    )
    broker.add_argument(
        "--external-broker", action="store_true", help="Mosquitto serves the address on the card"
    )
    parser.add_argument(
        "--rpc-port",
        type=int,
        default=0,
        metavar="PORT",
        help="for JSON-RPC, on loopback (default: a free one)",
    )


def run(arguments: Namespace) -> int:
    if not 0 <= arguments.rpc_port < 65536:
        raise InputError(f"--rpc-port cannot be {arguments.rpc_port}")

    from fedquorum.deploy.party import Party, run_party
    from fedquorum.deploy.progress import Progress
    from fedquorum.sim.faults import with_bad_link

    party = Party(
        genesis=arguments.genesis,
        keys=arguments.keys,
        out=arguments.out,
        config=arguments.config,
        overrides=overrides_from(arguments),
        pinned=arguments.hash,
        listen=arguments.listen,
        external_broker=arguments.external_broker,
        rpc_port=arguments.rpc_port,
    )
    with Progress(to_resume="the same command resumes") as progress:
        run_party(party, progress, partial(print, flush=True), with_bad_link)
    return 0
