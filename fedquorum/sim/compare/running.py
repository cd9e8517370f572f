"""Play the runs of a comparison that its folder does not hold yet."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from pathlib import Path

import msgspec

from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.files import write_durably
from fedquorum.learning.task import load_task
from fedquorum.sim.compare.grid import Cell
from fedquorum.sim.compare.result import Result, play_cell
from fedquorum.sim.workers import Workers, dask_pool, fork_pool

Progress = Callable[[int, int], None]
"""Told how many different runs are done, and how many there are."""


def run_cells(
    cells: Sequence[Cell],
    folder: Path,
    workers: Workers,
    progress: Progress = lambda done, total: None,
) -> list[Result]:
    """Each cell's result. Every run is saved as it ends, so a second call goes on from there."""
    unique = {cell.key: cell for cell in cells}
    store = store_in(folder)
    results = {key: saved for key in unique if (saved := _saved(store / f"{key}.json"))}
    progress(len(results), len(unique))
    for cell, result in _play(
        [cell for key, cell in unique.items() if key not in results], workers
    ):
        write_durably(store / f"{cell.key}.json", msgspec.json.encode(result))
        results[cell.key] = result
        progress(len(results), len(unique))
    return [results[cell.key] for cell in cells]


def store_in(folder: Path) -> Path:
    store = folder / "cells"
    try:
        if not store.is_dir() and folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files than a comparison's; choose another")
        store.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot keep a comparison in {folder}: {error.strerror}") from None
    return store


def _saved(path: Path) -> Result | None:
    """A result that is missing or damaged is played again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Result)
    except FileNotFoundError, msgspec.DecodeError:
        return None


def _play(cells: Sequence[Cell], workers: Workers) -> Iterator[tuple[Cell, Result]]:
    if not cells:
        return
    processes = min(workers.processes, len(cells))
    if processes == 1 and not workers.scheduler:
        yield from zip(cells, map(play_cell, cells), strict=True)
        return
    with dask_pool(workers.scheduler) if workers.scheduler else fork_pool(processes) as pool:
        # One worker goes first, or all would download the data into the same files.
        pool.submit(_fetch_data, cells[0].config).result()
        playing = {pool.submit(play_cell, cell): cell for cell in cells}
        for future in as_completed(playing):
            yield playing[future], future.result()


def _fetch_data(config: Config) -> None:
    load_task(config)
