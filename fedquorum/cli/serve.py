"""`fedquorum serve`: a run folder over JSON-RPC and in a browser."""

import socket
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.audit.server import serve
from fedquorum.errors import InputError
from fedquorum.node.folder import RunFolder
from fedquorum.sockets import LOOPBACK, listen, url_of

ETHEREUM_PORT = 8545


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run, finished or still going")
    parser.add_argument(
        "--port",
        type=int,
        default=ETHEREUM_PORT,
        metavar="P",
        help="the port on this machine; 0 takes any free one (default: %(default)s)",
    )


def run(arguments: Namespace) -> int:
    folder = RunFolder(arguments.folder)
    genesis = folder.spec.hash
    with _listen(arguments.port) as listener:
        print(f"Genesis {genesis}")
        print(f"Explorer and JSON-RPC: {url_of(listener)}  (Ctrl-C stops)", flush=True)
        serve(folder, listener)
    return 0


def _listen(port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to {2**16 - 1}, not {port}")
    try:
        return listen(LOOPBACK, port)
    except InputError as error:
        raise InputError(f"{error}; choose another --port") from None
