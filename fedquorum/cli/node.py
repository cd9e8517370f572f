"""`fedquorum node`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.api.hosts import node
from fedquorum.cli.options import (
    add_config_arguments,
    add_keys_argument,
    overrides_from,
    whole_number,
)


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
        "--peer",
        metavar="HOST:PORT",
        help="for a newcomer or a new key: the broker of a validator to read the chain from",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default="run",
        metavar="DIR",
        help="this party's run folder, in which the same command resumes (default: run)",
    )
    parser.add_argument(
        "--listen",
        metavar="HOST:PORT",
        help="bind this and the next port, and not the address on the card",
    )
    parser.add_argument(
        "--external-broker", action="store_true", help="Mosquitto serves the address on the card"
    )
    parser.add_argument(
        "--rpc-port",
        type=whole_number,
        default=0,
        metavar="PORT",
        help="for JSON-RPC, on loopback (default: a free one)",
    )


def run(arguments: Namespace) -> int:
    node(
        arguments.config,
        overrides_from(arguments),
        genesis=arguments.genesis,
        pinned=arguments.hash,
        keys=arguments.keys,
        out=arguments.out,
        listen=arguments.listen,
        external_broker=arguments.external_broker,
        rpc_port=arguments.rpc_port,
        peer=arguments.peer,
    )
    return 0
