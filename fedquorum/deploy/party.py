"""One party's node, from the genesis folder, its keys and its own config.

The member runs in a child process, whose threads and sockets all end with it.
"""

import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from fedquorum.deploy.failures import ending_process
from fedquorum.deploy.forking import fork
from fedquorum.deploy.membership import Membership, taken_up
from fedquorum.deploy.tracking import tracked
from fedquorum.deploy.watcher import Watcher
from fedquorum.deploy.wiring import listen_for_members, wiring_of
from fedquorum.errors import InputError, RunError
from fedquorum.node.events import Evaluated, EventReader, Settled
from fedquorum.node.member import NodeSetup, run_member
from fedquorum.node.process import Wiring
from fedquorum.sockets import LOOPBACK, listen, url_of

POLL_SECONDS = 0.1
NOTICE, FAILURE = b"n", b"f"

Wrap = Callable[[NodeSetup], NodeSetup]


@dataclass(frozen=True)
class Party:
    genesis: Path
    keys: Path
    out: Path
    config: Path | None
    overrides: Mapping[str, Any]
    pinned: str | None
    listen: str | None
    """The address to bind, if it is not the one that the others connect to."""
    external_broker: bool
    rpc_port: int


def run_party(
    party: Party, watcher: Watcher, say: Callable[[str], None], wrap: Wrap = lambda node: node
) -> None:
    """Run to the last round, or raise. No process outlives the call."""
    with ExitStack() as stack:
        member = stack.enter_context(
            taken_up(
                party.genesis, party.pinned, party.keys, party.out, party.config, party.overrides
            )
        )
        watcher = stack.enter_context(tracked(member.config.tracking, watcher))
        listener = rpc = None
        if member.validates:
            rpc = stack.enter_context(listen(LOOPBACK, party.rpc_port))
            if not party.external_broker:
                listener = stack.enter_context(listen_for_members(member, party.listen))
        elif party.listen or party.external_broker or party.rpc_port:
            raise InputError(f"{member.name} is no validator, so it has no broker and no JSON-RPC")
        watcher.begin(member.run, member.rounds, member.task.kind_in_words)
        say(f"This is {member.name}" + (f"; JSON-RPC at {url_of(rpc)}" if rpc else ""))
        _run_child(member, listener, rpc, watcher, wrap)


def _run_child(
    member: Membership,
    listener: socket.socket | None,
    rpc: socket.socket | None,
    watcher: Watcher,
    wrap: Wrap,
) -> None:
    log = _Log(member, watcher)
    receiver, sender = Pipe(duplex=False)
    wiring = wiring_of(member, listener, lambda text: sender.send_bytes(NOTICE + text.encode()))
    started: list[BaseProcess] = []
    try:
        child = fork(
            partial(_live, member, replace(wiring, rpc_listener=rpc), wrap, sender), started
        )
        sender.close()
        while True:
            news = receiver.poll(POLL_SECONDS) and receiver.recv_bytes()
            member.run.check_present()
            log.pass_on()
            if news and news.startswith(FAILURE):
                raise RunError(news[1:].decode())
            # After the last block, brokers leave because they are done.
            if news and not member.is_over:
                watcher.notice(news[1:].decode())
    except EOFError:
        child.join()
    finally:
        for process in started:
            process.kill()
            process.join()
        receiver.close()
        log.pass_on()
    if status := child.exitcode:
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with exit status {status}"
        raise RunError(f"{member.name} was ended {how}")


def _live(member: Membership, wiring: Wiring, wrap: Wrap, parent: Connection) -> None:
    with ending_process(lambda cause: parent.send_bytes(FAILURE + cause)):
        learner, options = member.learner(member.signer.index), member.options(standalone=True)
        run_member(
            wrap(NodeSetup(member.run, member.signer, member.strategy, learner, options, wiring))
        )


class _Log:
    """Hands the node's events to the watcher."""

    def __init__(self, member: Membership, watcher: Watcher) -> None:
        self._member = member
        self._watcher = watcher
        self._reader = EventReader(member.folder.events, from_end=True)

    def pass_on(self) -> None:
        member = self._member
        tell = partial(self._watcher.event, member.signer.index)
        for event in self._reader.read():
            tell(event)
            if isinstance(event, Settled) and not member.validates:
                # A device scores no model, so the round's line need not wait for that.
                tell(Evaluated(event.round, {}))
