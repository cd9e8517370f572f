"""`compare`: strategies x scenarios x seeds, simulated, or live over ranges of settings."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from fedquorum.api.torch_setup import prepare_torch
from fedquorum.audit.text import csv_text
from fedquorum.config.loading import Table, load_config
from fedquorum.config.settings import Config
from fedquorum.errors import InputError

SEEDS = 3
TARGET = 0.9
FOLDER = Path("comparison")

Records = list[dict[str, Any]]
"""A table's rows, which all have the same keys."""


class Choice(Struct, frozen=True):
    """What to compare. An empty list stands for the default."""

    strategies: list[str]
    scenarios: list[str]
    seeds: list[int]


def compare(
    file: Path | None,
    overrides: Table,
    choice: Choice,
    out: Path,
    target: float,
    evaluate_every: int,
    workers: int | None,
    scheduler: str | None,
) -> tuple[Records, Records]:
    """A record for each scenario and strategy, and for each site too. All is saved in `out`."""
    from fedquorum.sim.compare.grid import HONEST_FEDAVG, grid

    if not 0 <= target <= 1:
        raise InputError(f"--target must be from 0 to 1, such as 0.9, not {target}")
    for option, number in {"--evaluate-every": evaluate_every, "--workers": workers}.items():
        if number is not None and number < 1:
            raise InputError(f"{option} must be 1 or more, not {number}")
    config = load_config(file, overrides)
    cells = grid(config, *_chosen(choice, config, ["fedavg", HONEST_FEDAVG], SEEDS), evaluate_every)
    on_gpu = config.training.device == "cuda"
    prepare_torch(on_gpu)

    from fedquorum.sim.compare.plots import draw
    from fedquorum.sim.compare.running import run_cells
    from fedquorum.sim.compare.table import by_site, headline, records, tabulate
    from fedquorum.sim.workers import Workers

    # Each process would hold a CUDA context of its own.
    processes = workers or (1 if on_gpu else Workers.local().processes)
    with _progress_bar() as progress:
        results = run_cells(cells, out, Workers(processes, scheduler), progress)
    rows = tabulate(cells, results, target)
    tables = _saved(records(rows), out / "table"), _saved(records(by_site(rows)), out / "sites")
    draw(rows, headline(results), out)
    return tables


def sweep(
    file: Path | None, overrides: Table, choice: Choice, out: Path, ranges: dict[str, list[str]]
) -> Records:
    """A record for each live run. The table and the plot are saved in `out`."""
    config = load_config(file, overrides)
    for key, values in ranges.items():
        if not values:
            raise InputError(f"--sweep needs one list of values for {key}")

    from fedquorum.sim.compare.sweep import points, run_points
    from fedquorum.sim.compare.sweep_plot import draw_sweep

    distinct = {key: list(dict.fromkeys(values)) for key, values in ranges.items()}
    found = points(config, distinct, *_chosen(choice, config, [], 1))
    prepare_torch(any(point.cell.config.training.device == "cuda" for point in found))
    with _progress_bar() as progress:
        costs = run_points(found, out, progress)
    table = _saved([cost.record() for cost in costs], out / "sweep")
    draw_sweep(costs, out / "sweep.png")
    return table


def listed(text: str) -> list[str]:
    """The items of a text such as `a,b` or `a b`."""
    return text.replace(",", " ").split()


def as_text(table: Records, form: str) -> str:
    """As `csv` or `json`."""
    if form == "json":
        return json.dumps(table, indent=2) + "\n"
    return csv_text([table[0], *(record.values() for record in table)])


def _saved(table: Records, stem: Path) -> Records:
    for form in ("csv", "json"):
        stem.with_suffix(f".{form}").write_text(as_text(table, form), encoding="utf-8")
    return table


def _chosen(
    choice: Choice, config: Config, rivals: list[str], seeds: int
) -> tuple[list[str], list[str], list[int]]:
    from fedquorum.protocol.strategy import PRESETS
    from fedquorum.sim.compare.grid import HONEST_FEDAVG
    from fedquorum.sim.scenarios import SCENARIOS

    def spelled(names: list[str], every: list[str]) -> list[str]:
        names = [name.lower().replace("_", "-") for name in names]
        return every if names == ["all"] else names

    return (
        spelled(choice.strategies, [*PRESETS, HONEST_FEDAVG]) or [config.strategy, *rivals],
        spelled(choice.scenarios, list(SCENARIOS)) or ["plain"],
        choice.seeds or list(range(config.seed, config.seed + seeds)),
    )


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda done, total: print(f"{done} of {total} runs done", file=sys.stderr)
        return
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    # Without a thread that refreshes it: workers are forked while the bar is shown.
    with progress.Progress("runs", *columns, console=console, auto_refresh=False) as bar:
        task = bar.add_task("")
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
