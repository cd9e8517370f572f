"""`fedquorum compare`: strategies x scenarios x seeds, as a table and plots."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fedquorum.cli.options import add_config_arguments, config_from
from fedquorum.cli.tables import print_table, save
from fedquorum.config.settings import Config

if TYPE_CHECKING:
    from fedquorum.sim.compare.running import Progress
    from fedquorum.sim.compare.table import Row

Names = Sequence[str]

SEEDS = 3
# A figure's heading, the factor on its value, and its decimals.
COLUMNS = {
    "accuracy": ("accuracy %", 100, 1),
    "r2": ("R2", 1, 3),
    "personal_accuracy": ("personal %", 100, 1),
    "rounds_to_target": ("rounds to target", 1, 1),
    "precision": ("precision %", 100, 1),
    "recall": ("recall %", 100, 1),
    "worst_tenth_loss": ("worst tenth's loss", 1, 2),
    "attackers_weight": ("attackers' weight %", 100, 1),
    "training_seconds": ("train s", 1, 1),
    "settling_seconds": ("settle s", 1, 2),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add(
        "--strategies",
        type=_names,
        metavar="A,B",
        help="presets, or all; the config's, fedavg and fedavg-honest if unset",
    )
    add("--scenarios", type=_names, default=["plain"], metavar="A,B", help="named ones, or all")
    add("--seeds", type=_seeds, metavar="S,T", help=f"{SEEDS} from the config's on if unset")
    add("--target", type=_share, default=0.9, help="the accuracy or R2 to count rounds to")
    add("--evaluate-every", type=_count, default=1, metavar="R", help="rounds between tests")
    where = parser.add_mutually_exclusive_group().add_argument
    where(
        "--sweep",
        action="append",
        metavar="KEY=A,B",
        help="time live runs over these values of a setting; may be repeated",
    )
    add("--out", type=Path, default=Path("comparison"), metavar="DIR", help="resumed if it exists")
    add("--format", choices=("table", "csv", "json"), default="table")
    where("--workers", type=_count, metavar="N", help="local processes; one a core if unset")
    where("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")


def run(arguments: Namespace) -> int:
    from fedquorum.protocol.strategy import PRESETS
    from fedquorum.sim.compare.grid import HONEST_FEDAVG
    from fedquorum.sim.scenarios import SCENARIOS

    config = config_from(arguments)
    rivals = [] if arguments.sweep else ["fedavg", HONEST_FEDAVG]
    strategies = arguments.strategies or [config.strategy, *rivals]
    seeds = range(config.seed, config.seed + (1 if arguments.sweep else SEEDS))
    (_sweep if arguments.sweep else _compare)(
        arguments,
        config,
        [*PRESETS, HONEST_FEDAVG] if strategies == ["all"] else strategies,
        list(SCENARIOS) if arguments.scenarios == ["all"] else arguments.scenarios,
        arguments.seeds or seeds,
    )
    print(f"All figures and the plots are in {arguments.out}", file=sys.stderr)
    return 0


def _sweep(
    arguments: Namespace, config: Config, strategies: Names, scenarios: Names, seeds: Sequence[int]
) -> None:
    from fedquorum.cli.sweep import present, ranges_from
    from fedquorum.sim.compare.sweep import points, run_points

    found = points(config, ranges_from(arguments.sweep), strategies, scenarios, seeds)
    with _progress_bar() as progress:
        costs = run_points(found, arguments.out, progress)
    present(costs, arguments.out, arguments.format)


def _compare(
    arguments: Namespace, config: Config, strategies: Names, scenarios: Names, seeds: Sequence[int]
) -> None:
    from fedquorum.sim.compare.grid import grid

    cells = grid(config, strategies, scenarios, seeds, arguments.evaluate_every)

    from fedquorum.sim.compare.plots import draw
    from fedquorum.sim.compare.running import run_cells
    from fedquorum.sim.compare.table import headline, records, tabulate
    from fedquorum.sim.workers import Workers

    workers = Workers(arguments.workers or Workers.local().processes, arguments.scheduler)
    with _progress_bar() as progress:
        results = run_cells(cells, arguments.out, workers, progress)
    rows = tabulate(cells, results, arguments.target)
    texts = save(records(rows), arguments.out / "table")
    draw(rows, headline(results), arguments.out)
    if arguments.format == "table":
        _print_table(rows, arguments.target)
    else:
        sys.stdout.write(texts[arguments.format])


@contextmanager
def _progress_bar() -> Iterator["Progress"]:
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


def _print_table(rows: Sequence["Row"], target: float) -> None:
    names = [name for name in COLUMNS if any(name in row.means for row in rows)]
    print_table(
        ("scenario", "strategy"),
        ("\n".join(COLUMNS[name][0].rsplit(" ", 1)) for name in names),
        ([row.scenario, row.strategy, *(_entry(row, name) for name in names)] for row in rows),
    )
    seeds = len(rows[0].results)
    spread = f"Means and standard deviations over {seeds} seeds" if seeds > 1 else "One seed"
    print(f"\n{spread}. The target is {target:g}; a dash means that a run never reached it.")


def _entry(row: "Row", name: str) -> str:
    if name not in row.means:
        return "-" if name == "rounds_to_target" else ""
    _, factor, decimals = COLUMNS[name]
    value = factor * row.means[name]
    text = f"{value:.{decimals}f}" if abs(value) < 1e5 else f"{value:.0e}"
    if name in ("accuracy", "r2") and name in row.spreads and abs(value) < 1e5:
        text += f" +-{factor * row.spreads[name]:.{decimals}f}"
    return text


def _names(text: str) -> list[str]:
    names = [name.lower().replace("_", "-") for name in text.replace(",", " ").split()]
    if not names:
        raise ArgumentTypeError("expected names with commas between them")
    return names


def _seeds(text: str) -> list[int]:
    if not all(name.isdecimal() for name in _names(text)):
        raise ArgumentTypeError(f"expected whole numbers such as 0,1,2, not {text!r}")
    return [int(name) for name in _names(text)]


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)


def _share(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number from 0 to 1, such as 0.9, not {text!r}")
