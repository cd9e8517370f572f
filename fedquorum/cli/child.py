"""Run a command in a process of its own, for the Python API.

A run forks, handles signals and pins PyTorch's threads. None of that is safe in a caller that has
an event loop or has used PyTorch's threads, as a notebook has.
"""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO

from fedquorum.errors import InputError, RunError

STOPPING_SECONDS = 10.0
_ERROR = re.compile(r"(?:fedquorum \w+: )?error: ")


def run_command(words: Sequence[str], *, capture: bool = False) -> str:
    """Show the command's output as it comes, or return it. No process outlives the call.

    Exit status 1 raises `RunError`, unless captured output says what failed.
    """
    captured: list[str] = []
    error: list[str] = []
    with subprocess.Popen(
        # -P, or Python would import from the current folder, which may be a stranger's run.
        [sys.executable, "-P", "-m", "fedquorum", *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as child:
        try:
            for pipe, line in _lines(child):
                if pipe is child.stdout and capture:
                    captured.append(line)
                elif pipe is child.stdout:
                    print(line, end="", flush=True)
                elif error or _ERROR.match(line):
                    error.append(line)
                else:
                    print(line, end="", file=sys.stderr, flush=True)
            status = child.wait()
        finally:
            _stop(child)
    if status == 0 or (status == 1 and captured and not error):
        sys.stderr.writelines(error)
        return "".join(captured)
    message = _ERROR.sub("", "".join(error), count=1).strip()
    kind = InputError if status == InputError.exit_status else RunError
    raise kind(message or f"fedquorum {words[0]} ended with exit status {status}")


def _lines(child: "subprocess.Popen[str]") -> Iterator[tuple[IO[str], str]]:
    """Threads only read: a notebook shows in a cell what that cell's own thread prints."""
    lines: SimpleQueue[tuple[IO[str], str] | None] = SimpleQueue()

    def read(pipe: IO[str]) -> None:
        # An interrupted caller closes the pipe.
        with suppress(ValueError):
            for line in pipe:
                lines.put((pipe, line))
        lines.put(None)

    for pipe in (child.stdout, child.stderr):
        Thread(target=read, args=(pipe,), daemon=True).start()
    for _ in range(2):
        yield from iter(lines.get, None)


def _stop(child: "subprocess.Popen[str]") -> None:
    """Let the command end its own nodes, and then end whatever is left of its process group."""
    try:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(STOPPING_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
