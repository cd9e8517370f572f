"""Call a command in a process of its own, for scripts and notebooks.

A run forks, handles signals and pins PyTorch's threads. None of that is safe in a caller that has
an event loop or has used PyTorch's threads, as a notebook has. The call and its outcome cross a
pipe of their own, typed by the command's annotations; stdout and stderr are only passed on.
"""

import codecs
import inspect
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from threading import Thread
from typing import IO, Any, TextIO, get_type_hints

import msgspec
from msgspec import Raw, Struct

from fedquorum.api.interrupts import CLEANUP_SECONDS, EXIT_STATUS, interruptible
from fedquorum.api.reporting import reporting
from fedquorum.errors import FedquorumError, InputError, RunError

POLL_SECONDS = 0.1


class Call(Struct):
    module: str
    function: str
    arguments: dict[str, Raw]


class Returned(Struct, tag=True):
    value: Raw


class Failed(Struct, tag=True):
    message: str
    is_bad_input: bool = False


def in_child[**Arguments, Result](
    command: Callable[Arguments, Result], /, *given: Arguments.args, **named: Arguments.kwargs
) -> Result:
    """Show the command's output as it comes, and return its result. No process outlives this."""
    bound = inspect.signature(command).bind(*given, **named).arguments
    arguments = {name: _encoded(value, name) for name, value in bound.items()}
    ours, theirs = Pipe()
    with (
        ours,
        theirs,
        subprocess.Popen(
            # -P, or Python would import from the current folder, which may be a stranger's run.
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:replace"},
            start_new_session=True,
        ) as child,
    ):
        try:
            theirs.close()
            with suppress(ConnectionError):
                ours.send_bytes(_encoded(Call(command.__module__, command.__name__, arguments)))
            reply = _follow(child, ours)
        finally:
            _stop(child)
    if not reply:
        status = child.returncode
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        raise RunError(f"the process of {command.__name__} ended with {how}")
    outcome: Returned | Failed = _decoded(reply, Returned | Failed)
    if isinstance(outcome, Failed):
        raise (InputError if outcome.is_bad_input else RunError)(outcome.message)
    result: Result = _decoded(outcome.value, get_type_hints(command)["return"])
    return result


def _follow(child: subprocess.Popen[bytes], pipe: Connection) -> bytes:
    """Relay on the calling thread: a notebook shows in a cell what that cell's thread prints."""
    assert child.stdout and child.stderr
    relays = [_Relay(child.stdout, sys.stdout), _Relay(child.stderr, sys.stderr)]
    sources: list[Any] = [pipe, *relays]
    reply = b""
    while sources:
        # Something that a task started may keep the pipes open after the command has ended.
        ended = child.poll() is not None
        ready: list[Any] = wait(sources, 0 if ended else POLL_SECONDS)
        if ended and not ready:
            break
        for source in ready:
            if source is pipe:
                with suppress(EOFError, OSError):
                    reply = pipe.recv_bytes()
            if source is pipe or not source.pass_on():
                sources.remove(source)
    child.wait()
    return reply


class _Relay:
    def __init__(self, source: IO[bytes], target: TextIO) -> None:
        self.fileno = source.fileno
        self._target = target
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def pass_on(self) -> bool:
        """Whether more may come."""
        data = os.read(self.fileno(), 1 << 16)
        print(self._decoder.decode(data), end="", file=self._target, flush=True)
        return bool(data)


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Let the command end its own nodes, and then end whatever is left of its process group."""
    try:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(2 * CLEANUP_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _encoded(value: object, name: str = "a result") -> Any:
    try:
        return Raw(msgspec.msgpack.encode(value, enc_hook=os.fsencode))
    except (OverflowError, TypeError, UnicodeError) as error:
        raise InputError(f"{name} cannot be used: {error}") from None


def _decoded(data: bytes | Raw, kind: Any) -> Any:
    """Paths are the only type that msgspec does not know."""
    return msgspec.msgpack.decode(data, type=kind, dec_hook=lambda _, path: Path(os.fsdecode(path)))


def _answer(pipe: Connection) -> None:
    def send(outcome: Returned | Failed) -> None:
        with suppress(ConnectionError):
            pipe.send_bytes(_encoded(outcome))

    with interruptible(lambda: send(Failed("interrupted"))):
        call = _decoded(pipe.recv_bytes(), Call)
        Thread(target=_end_with_caller, args=(pipe,), daemon=True).start()
        outcome = _outcome(call)
    send(outcome)


def _outcome(call: Call) -> Returned | Failed:
    command = getattr(import_module(call.module), call.function)
    kinds, arguments = get_type_hints(command), {}
    for name, value in call.arguments.items():
        try:
            arguments[name] = _decoded(value, kinds[name])
        except msgspec.ValidationError as error:
            return Failed(f"{name}: {error}", is_bad_input=True)
    try:
        with reporting():
            return Returned(_encoded(command(**arguments)))
    except FedquorumError as error:
        message = str(error).encode(errors="backslashreplace").decode()
        return Failed(message, isinstance(error, InputError))
    except Exception as error:
        # It may be in the user's own code.
        traceback.print_exc()
        return Failed(repr(error))


def _end_with_caller(pipe: Connection) -> None:
    """The caller sends nothing more, so the pipe is readable only once it has gone."""
    pipe.poll(None)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    try:
        _pipe = Connection(int(sys.argv[1]))
        _answer(_pipe)
    except KeyboardInterrupt:
        sys.exit(EXIT_STATUS)
