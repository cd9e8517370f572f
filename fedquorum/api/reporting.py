"""What every command tells its caller besides a result: notes, and errors of two kinds."""

import errno
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fedquorum.audit.text import printable
from fedquorum.errors import DISK_ERRORS, FedquorumError, InputError, RunError


@contextmanager
def reporting() -> Iterator[None]:
    """Show the package's warnings, and raise each known failure as `InputError` or `RunError`."""
    logger, notes = logging.getLogger("fedquorum"), _Notes()
    logger.addHandler(notes)
    try:
        yield
    except InputError, RunError:
        raise
    except FedquorumError as error:
        raise RunError(str(error)) from error
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise InputError(f"a path is too long: {str(error.filename)[:80]}...") from None
        if error.errno in DISK_ERRORS:
            raise RunError(f"cannot write {error.filename or 'a file'}: {error.strerror}") from None
        raise
    finally:
        logger.removeHandler(notes)


class _Notes(logging.Handler):
    """Says each thing once: a command may open one damaged file many times."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said:
            self._said.add(text)
            print("note:", printable(text), file=sys.stderr, flush=True)
