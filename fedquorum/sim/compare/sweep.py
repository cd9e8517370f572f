"""Live runs over ranges of settings, one at a time, to see what a round costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

from fedquorum.audit.report.timing import PARTS, round_times
from fedquorum.chain.evm import Evm
from fedquorum.config.loading import override
from fedquorum.config.settings import Config
from fedquorum.deploy.watcher import Watcher
from fedquorum.errors import InputError
from fedquorum.node.folder import RunFolder
from fedquorum.sim.compare.grid import Cell, grid
from fedquorum.sim.compare.running import Progress, store_in
from fedquorum.sim.faults import run_staged

MOST_RUNS = 10_000


@dataclass(frozen=True)
class Point:
    settings: Mapping[str, str]
    """The swept keys, with the values as the user typed them."""
    cell: Cell


@dataclass(frozen=True)
class Cost:
    """Means over a run's rounds but the first, which waits for the nodes to start."""

    point: Point
    folder: Path
    figures: Mapping[str, float]

    def record(self) -> dict[str, object]:
        cell = self.point.cell
        labels = {"strategy": cell.strategy, "scenario": cell.scenario, "seed": cell.config.seed}
        return {**self.point.settings, **labels, **self.figures, "folder": str(self.folder)}


def points(
    config: Config,
    ranges: Mapping[str, Sequence[str]],
    strategies: Sequence[str],
    scenarios: Sequence[str],
    seeds: Sequence[int],
) -> list[Point]:
    """Every combination, each checked before any is run."""
    if taken := {"strategy", "seed"} & ranges.keys():
        raise InputError(f"{min(taken)} cannot be swept; use --strategies or --seeds")
    found: list[Point] = []
    for values in product(*ranges.values()):
        settings = dict(zip(ranges, values, strict=True))
        cells = grid(override(config, settings), strategies, scenarios, seeds)
        found += [Point(settings, cell) for cell in cells]
        if len(found) > MOST_RUNS:
            raise InputError(f"the sweep has more than the limit of {MOST_RUNS} runs")
    if any(point.cell.config.rounds < 2 for point in found):
        raise InputError("a sweep needs 2 rounds or more: it leaves out the first")
    return found


def run_points(found: Sequence[Point], folder: Path, progress: Progress) -> list[Cost]:
    """Each run keeps its folder, so a second call goes on from there."""
    store, costs = store_in(folder), []
    progress(0, len(found))
    for point in found:
        path = store / point.cell.key
        if not _is_finished(path):
            run_staged(point.cell.config, path, Watcher(), resume=True)
        costs.append(Cost(point, path, round_cost(RunFolder(path))))
        progress(len(costs), len(found))
    return costs


def round_cost(run: RunFolder) -> dict[str, float]:
    times = round_times(run)[1:]
    figures = {
        f"{part}_seconds": fmean(getattr(time, part) for time in times) for part in ("wall", *PARTS)
    }
    figures["consensus_share"] = figures["consensus_seconds"] / figures["wall_seconds"]
    for count in ("view_changes", "messages", "bytes"):
        figures[count] = fmean(getattr(time, count) for time in times)
    with run.longest_chain() as store:
        evm = Evm(run.spec, store)
        figures["gas"] = 2 * fmean(evm.header(h).gas_used for h in range(3, store.height + 1))
    figures["model_bytes"] = run.blobs.file(run.spec.genesis.start.model).stat().st_size
    return figures


def _is_finished(path: Path) -> bool:
    if not (path / "run.json").exists():
        return False
    return RunFolder(path).head().finished
