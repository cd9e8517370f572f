"""Whether a run is going, and how it ended. The folder's own word, which nobody signs."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from fedquorum.errors import FedquorumError, InputError
from fedquorum.files import write_durably
from fedquorum.node.folder import read_bounded

FILE = "ended.json"
LONGEST_CAUSE = 500


class Ending(msgspec.Struct, frozen=True):
    state: Literal["running", "stopped", "failed"]
    """A run that has stopped may well be complete."""
    cause: str = ""


@contextmanager
def recording_end(folder: Path) -> Iterator[None]:
    (folder / FILE).unlink(missing_ok=True)
    ending = Ending("stopped")
    try:
        yield
    except Exception as error:
        text = str(error) if isinstance(error, FedquorumError) else type(error).__name__
        # The folder may go to an auditor, who needs neither a traceback nor a user's paths.
        line = re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", "", text.partition("\n")[0])
        ending = Ending("failed", line[:LONGEST_CAUSE])
        raise
    finally:
        with suppress(OSError):
            write_durably(folder / FILE, msgspec.json.encode(ending))


def ending_of(folder: Path) -> Ending:
    with suppress(InputError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(read_bounded(folder / FILE), type=Ending)
    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Ending("running")
        finally:
            os.close(descriptor)
    return Ending("stopped")
