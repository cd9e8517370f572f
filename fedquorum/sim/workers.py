"""Where simulated work runs: in forked processes, or on a Dask cluster."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fedquorum.errors import InputError, RunError

CONNECT_SECONDS = 10

_at_work = threading.Lock()


@dataclass(frozen=True)
class Workers:
    processes: int = 1
    """With one, the work is done in the calling process."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers are then used instead."""

    @classmethod
    def local(cls) -> Workers:
        """One for each core that this process may use."""
        return cls(os.process_cpu_count() or 1)


@contextmanager
def fork_pool(processes: int, prepare: Callable[[], None] | None = None) -> Iterator[Executor]:
    """Workers that inherit the loaded libraries and data, and never outlive the block."""
    context = multiprocessing.get_context("fork")
    lifeline, held = os.pipe()
    pool = ProcessPoolExecutor(processes, context, _begin, (os.getpid(), lifeline, held, prepare))
    try:
        yield _Exclusive(pool)
    except BrokenExecutor:
        raise RunError("a worker process was killed; the machine may be out of memory") from None
    finally:
        os.close(held)
        pool.shutdown(cancel_futures=True)
        os.close(lifeline)


@contextmanager
def dask_pool(scheduler: str) -> Iterator[Executor]:
    """The cluster's workers. Dask gives the work of one that dies to another."""
    try:
        from distributed import Client, KilledWorker
        from distributed.comm.core import CommClosedError
    except ImportError:
        raise InputError("a scheduler needs Dask: pip install 'fedquorum[dask]'") from None
    logging.getLogger("distributed.client").addFilter(_is_no_traceback)
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * CONNECT_SECONDS)
        except TimeoutError:
            raise RunError(f"the Dask scheduler at {scheduler} has no workers") from None
        try:
            yield _Exclusive(_DaskExecutor(client))
        except KilledWorker as error:
            raise RunError(f"Dask's workers keep dying: {error}") from None
        except Exception as error:
            # Work under way is cancelled, and new work is refused with errors of several kinds.
            if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
                raise RunError(
                    f"lost the Dask scheduler at {scheduler}; what was finished is kept"
                ) from None
            raise


def _is_no_traceback(record: logging.LogRecord) -> bool:
    """Dask logs one for each connection that it cannot make again."""
    return not record.exc_info


class _DaskExecutor(Executor):
    """Dask's own never ends a future whose result was on its way when the scheduler was lost."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future = self._client.submit(work, *arguments, pure=False, **named)

        async def result() -> Any:
            return await future

        return asyncio.run_coroutine_threadsafe(result(), self._client.loop.asyncio_loop)


class _Exclusive(Executor):
    """One piece of work at a time in each process: its threads share PyTorch's generator."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        return self._executor.submit(_exclusively, work, *arguments, **named)


def _exclusively(work: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    with _at_work:
        return work(*arguments, **named)


def _begin(parent: int, lifeline: int, held: int, prepare: Callable[[], None] | None) -> None:
    # Ctrl-C reaches the whole group; the parent alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.close(held)
    threading.Thread(target=_end_when_let_go, args=(parent, lifeline), daemon=True).start()
    if prepare:
        prepare()


def _end_when_let_go(parent: int, lifeline: int) -> None:
    os.read(lifeline, 1)
    # Not between two pieces of work: the parent would wait for the rest of a half-sent result.
    while os.getppid() == parent and not _at_work.locked():
        time.sleep(0.01)
    os._exit(0)
