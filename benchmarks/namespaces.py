"""Hosts as network namespaces on one bridge, each behind a link of its own speed. It needs root."""

import fcntl
import json
import os
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

TUNSETIFF, TAP_WITHOUT_PREFIX = 0x400454CA, 0x1002
PREFIX = f"fq{os.getpid()}"
SWITCH = f"{PREFIX}s"


class Link(NamedTuple):
    megabits: float
    """A second, each way."""
    delay: float = 0.0
    """Seconds, each way."""


def address_of(host: int) -> str:
    return f"10.77.0.{host + 1}"


def inside(host: int) -> list[str]:
    return ["ip", "netns", "exec", f"{PREFIX}h{host}"]


def bytes_carried(host: int) -> tuple[int, int]:
    """From the host and to it, with every header down to Ethernet's."""
    return tuple(
        json.loads(_run("tc", "-n", space, "-s", "-j", "qdisc", "show", "dev", end))[0]["bytes"]
        for space, end in _ends(host)
    )


@contextmanager
def network(links: Sequence[Link]) -> Iterator[None]:
    with ExitStack() as stack:
        for space in (SWITCH, *(_ends(host)[0][0] for host in range(len(links)))):
            _run("ip", "netns", "add", space)
            stack.callback(_run, "ip", "netns", "delete", space)
            _run("ip", "-n", space, "link", "set", "lo", "up")
        _run("ip", "-n", SWITCH, "link", "add", "switch", "up", "type", "bridge")
        for host, link in enumerate(links):
            (space, near), (_, far) = ends = _ends(host)
            if link.delay:
                first, second = (stack.enter_context(_tap(*end)) for end in ends)
                _delay(first, second, link.delay)
                _delay(second, first, link.delay)
            else:
                _run(
                    "ip",
                    "-n",
                    space,
                    "link",
                    "add",
                    near,
                    "type",
                    "veth",
                    "peer",
                    far,
                    "netns",
                    SWITCH,
                )
            _run("ip", "-n", space, "address", "add", f"{address_of(host)}/24", "dev", near)
            _run("ip", "-n", SWITCH, "link", "set", far, "master", "switch")
            shape = "tbf", "rate", f"{link.megabits}mbit", "burst", "64kb", "latency", "200ms"
            for where, end in ends:
                _run("ip", "-n", where, "link", "set", end, "up")
                _run("tc", "-n", where, "qdisc", "add", "dev", end, "root", *shape)
        yield


def _ends(host: int) -> tuple[tuple[str, str], tuple[str, str]]:
    return (f"{PREFIX}h{host}", f"{PREFIX}n{host}"), (SWITCH, f"{PREFIX}f{host}")


def _run(*words: str) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def _tap(space: str, name: str) -> Iterator[int]:
    with open("/dev/net/tun", "r+b", buffering=0) as file:  # noqa: PTH123
        fcntl.ioctl(file, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITHOUT_PREFIX))
        _run("ip", "link", "set", name, "netns", space)
        yield file.fileno()


def _delay(source: int, target: int, seconds: float) -> None:
    """Frames are held back here, since not every kernel has netem."""
    frames = SimpleQueue()

    def read() -> None:
        with suppress(OSError):
            while frame := os.read(source, 1 << 16):
                frames.put((time.monotonic() + seconds, frame))

    def write() -> None:
        while True:
            due, frame = frames.get()
            time.sleep(max(0.0, due - time.monotonic()))
            with suppress(OSError):
                os.write(target, frame)

    for work in (read, write):
        Thread(target=work, daemon=True).start()
