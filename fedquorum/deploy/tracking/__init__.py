"""Each round's figures, sent to TensorBoard or MLflow.

A process of its own reads them from the run folder, as the report does. So the libraries' threads
and connections are never forked into a node, and a tracker that fails or hangs costs no round.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import IO

from fedquorum.audit.text import printable
from fedquorum.deploy.watcher import Watcher
from fedquorum.errors import InputError
from fedquorum.node.events import Event, Settled
from fedquorum.node.folder import RunFolder

PACKAGES = {"tensorboard": ("tensorboard",), "mlflow": ("mlflow", "sqlalchemy", "alembic")}
SECONDS_TO_FINISH = 60.0
SECONDS_IF_INTERRUPTED = 1.5
CATCH_UP = "the run is not affected, and resuming it sends what is missing"


@contextmanager
def tracked(tracker: str, watcher: Watcher) -> Iterator[Watcher]:
    """`watcher`, with the `tracking` setting applied. Enter it before the run is prepared."""
    if tracker not in PACKAGES:
        yield watcher
        return
    if lacking := [name for name in PACKAGES[tracker] if not find_spec(name)]:
        raise InputError(
            f"tracking is {tracker}, which needs {lacking[0]}: pip install 'fedquorum[{tracker}]'"
        )
    with tempfile.TemporaryFile() as errors:
        tracking, status, seconds = Tracking(tracker, watcher, errors), "FAILED", SECONDS_TO_FINISH
        try:
            yield tracking
            status = "FINISHED"
        except KeyboardInterrupt:
            status, seconds = "KILLED", SECONDS_IF_INTERRUPTED
            raise
        finally:
            tracking.end(status, seconds)


class Tracking(Watcher):
    def __init__(self, tracker: str, inner: Watcher, errors: IO[bytes]) -> None:
        self._tracker = tracker
        self._inner = inner
        self._errors = errors
        self._process: subprocess.Popen[bytes] | None = None

    def begin(self, run: RunFolder, rounds: int, task_kind: str) -> None:
        self._inner.begin(run, rounds, task_kind)
        self._process = subprocess.Popen(
            # -P, or Python would import from the current folder, which may be a stranger's run.
            [sys.executable, "-P", "-m", __name__, self._tracker, run.path.absolute()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            # Ctrl-C must not reach it before it has sent the last figures.
            start_new_session=True,
        )

    def serving(self, explorer: str, validators: Sequence[str]) -> None:
        self._inner.serving(explorer, validators)

    def notice(self, text: str) -> None:
        self._inner.notice(text)

    def event(self, node: int, event: Event) -> None:
        self._inner.event(node, event)
        if isinstance(event, Settled) and self._process and self._process.poll() is not None:
            self.end("FAILED", 0)

    def end(self, status: str, seconds: float) -> None:
        process, self._process = self._process, None
        if not process:
            return
        with process:
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(f"{status}\n".encode(), seconds)
                ended = process.poll()
            finally:
                process.kill()
        if ended is None:
            self.notice(f"{self._tracker} has not taken the last figures in time; {CATCH_UP}")
        elif ended:
            self._errors.seek(0)
            lines = self._errors.read().decode(errors="replace").splitlines()
            cause = printable(lines[-1][:300]) if lines else f"exit status {ended}"
            self.notice(f"{self._tracker} failed ({cause}); {CATCH_UP}")
