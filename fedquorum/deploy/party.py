"""One party's node, from the genesis folder, its keys and its own config.

The member runs in a child process, whose threads and sockets all end with it.
"""

import os
import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Lock
from typing import Any

from fedquorum.deploy.failures import GOES_ON, ending_process
from fedquorum.deploy.forking import fork
from fedquorum.deploy.membership import Membership, taken_up
from fedquorum.deploy.mosquitto import write_present
from fedquorum.deploy.tracking import tracked
from fedquorum.deploy.watcher import Watcher
from fedquorum.deploy.wiring import wired
from fedquorum.errors import InputError, RunError
from fedquorum.node.ending import recording_end
from fedquorum.node.events import Evaluated, EventReader, Settled
from fedquorum.node.member import NodeSetup, run_member
from fedquorum.node.process import Wiring
from fedquorum.sockets import LOOPBACK, allow_many_files, listen, url_of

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
    peer: str | None = None
    """A validator to read the chain from first."""


def run_party(
    party: Party, watcher: Watcher, say: Callable[[str], None], wrap: Wrap = lambda node: node
) -> None:
    """Run to the last round, or until the member leaves, or raise. No process outlives the call."""
    allow_many_files()
    with ExitStack() as stack:
        given = party.genesis, party.pinned, party.keys, party.out, party.config, party.overrides
        member = stack.enter_context(taken_up(*given, party.peer, say))
        watcher = stack.enter_context(tracked(member.config.tracking, watcher))
        if not member.validates and (party.listen or party.external_broker or party.rpc_port):
            raise InputError(f"{member.name} is no validator, so it has no broker and no JSON-RPC")
        stack.enter_context(recording_end(party.out))
        rpc, log = None, _Log(member, watcher)
        for epoch in count():
            receiver, sender = Pipe(duplex=False)
            notice = partial(_notice, sender, Lock())
            with wired(member, party.listen, party.external_broker, notice) as wiring:
                if not epoch:
                    watcher.begin(member.run, member.rounds, member.task.kind_in_words)
                if member.validates and not rpc:
                    rpc = stack.enter_context(listen(LOOPBACK, party.rpc_port))
                    say(f"This is {member.name}; JSON-RPC at {url_of(rpc)}")
                elif not epoch:
                    say(f"This is {member.name}")
                if party.external_broker and member.validates and member.signer.spec.amendments:
                    file = write_present(party.keys, member.signer.spec, member.index)
                    watcher.notice(f"the members have changed, so restart Mosquitto with -c {file}")
                wiring = replace(wiring, rpc_listener=rpc if member.validates else None)
                life = partial(_live, member, wiring, wrap, sender, bool(epoch))
                goes_on = _run_child(member, life, log, watcher, receiver, sender)
            member = member.in_present_epoch()
            if not goes_on:
                break
        if member.keys.key.address not in member.run.spec.ids:
            say(
                f"\nThe key in {party.keys} is no longer a member's. {party.out} keeps its history."
            )


def _notice(parent: Connection, lock: Lock, text: str) -> None:
    with lock:
        parent.send_bytes(NOTICE + text.encode())


def _run_child(
    member: Membership,
    life: Callable[[], None],
    log: _Log,
    watcher: Watcher,
    receiver: Connection,
    sender: Connection,
) -> bool:
    """Returns whether the member goes on in another epoch."""
    started: list[BaseProcess] = []
    try:
        child = fork(life, started)
        sender.close()
        while True:
            news = receiver.poll(POLL_SECONDS) and receiver.recv_bytes()
            member.run.check_present()
            log.pass_on()
            if news and news.startswith(FAILURE):
                raise RunError(news[1:].decode())
            # After an epoch's last block, brokers leave because they are done.
            if (
                news
                and not member.is_over
                and member.head().spec.first_height == member.signer.spec.first_height
            ):
                watcher.notice(news[1:].decode())
    except EOFError:
        child.join()
    finally:
        for process in started:
            process.kill()
            process.join()
        receiver.close()
        log.pass_on()
    if (status := child.exitcode) and status != GOES_ON:
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with exit status {status}"
        raise RunError(f"{member.name} was ended {how}")
    return status == GOES_ON


def _live(
    member: Membership, wiring: Wiring, wrap: Wrap, parent: Connection, is_successor: bool
) -> None:
    with ending_process(lambda cause: parent.send_bytes(FAILURE + cause)):
        run, learner = member.run, member.learner(member.index)
        options = replace(
            member.options(member.own_budget(), standalone=True),
            approved=lambda _: member.keys.approved(run.spec.hash),
        )
        node = NodeSetup(run, member.signer, member.strategy, learner, options, wiring)
        if run_member(wrap(replace(node, is_successor=is_successor))):
            os._exit(GOES_ON)


class _Log:
    """Hands the node's events to the watcher."""

    def __init__(self, member: Membership, watcher: Watcher) -> None:
        self._member = member
        self._watcher = watcher
        self._reader = EventReader(member.folder.events, from_end=True)

    def pass_on(self) -> None:
        member = self._member
        tell = partial(self._watcher.event, member.index)
        for event in self._reader.read():
            if isinstance(event, Settled) and event.changes:
                member.run.follow()
            tell(event)
            if (
                isinstance(event, Settled)
                and member.index not in member.run.spec.at(2 * event.round).validators
            ):
                # A device scores no model, so the round's line need not wait for that.
                tell(Evaluated(event.round, {}))
