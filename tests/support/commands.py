"""The `fedquorum` command as a real process."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from fedquorum.node.events import EventReader
from fedquorum.node.folder import RunFolder
from tests.support.hosts import Command

# Short waits, so that a test notices a dead node quickly.
IMPATIENT = ("--set=network.silence=2", "--set=network.view_timeout=1")


@contextmanager
def started(*words, prelude=""):
    """Whatever it leaves running is killed. `prelude` is Python that runs before the command."""
    program = f"{prelude}\nfrom fedquorum.cli.main import main\nraise SystemExit(main())"
    process = psutil.Popen(
        [sys.executable, "-c", program, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()
        process.communicate()


def fedquorum(*words, status=0):
    """It is forked from a process that has PyTorch, which saves seconds."""
    with Command(Path.cwd(), *words) as command:
        command.process.join()
        assert command.process.exitcode == status, command.output()
        return command.output()


def finish(process, status=0):
    output = process.stdout.read()
    assert process.wait() == status, output
    return output


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"{text!r} never came:\n{''.join(lines)}")


def all_gone(processes, seconds=10):
    deadline = time.monotonic() + seconds
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
    return True


def blocks_of(path):
    with RunFolder(path).longest_chain() as store:
        return list(store.blocks())


def model_hashes(path):
    settlements = (certified.block.settlement for certified in blocks_of(path))
    return [settlement.following.model for settlement in settlements if settlement]


def events_of(path, node, kind):
    events = EventReader(RunFolder(path).node(node).events).read()
    return [event for event in events if isinstance(event, kind)]
