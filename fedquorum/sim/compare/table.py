"""A comparison's table: for each scenario and strategy, the mean and spread over the seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, stdev

from fedquorum.protocol.work import Metrics
from fedquorum.scoring.sites import HEADLINES
from fedquorum.sim.compare.grid import Cell
from fedquorum.sim.compare.result import Result


@dataclass(frozen=True)
class Row:
    scenario: str
    strategy: str
    results: Sequence[Result]
    """One for each seed."""
    means: Metrics
    """Only the figures that every seed has: a target that one of them missed is left out."""
    spreads: Metrics
    """Standard deviations; empty for a single seed."""
    site: str | None = None


def headline(results: Sequence[Result]) -> str:
    """The figure by which strategies are judged."""
    known = (name for name in HEADLINES if any(name in result.figures for result in results))
    return next(known, "loss")


def tabulate(cells: Sequence[Cell], results: Sequence[Result], target: float) -> list[Row]:
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for cell, result in zip(cells, results, strict=True):
        groups[cell.scenario, cell.strategy].append(result)
    rows = []
    for (scenario, strategy), group in groups.items():
        seeds = [_figures(result, target) for result in group]
        rows.append(Row(scenario, strategy, group, *_means_and_spreads(seeds)))
    return rows


def by_site(rows: Sequence[Row]) -> list[Row]:
    """Each row's last models on each site's own test data."""
    return [
        Row(row.scenario, row.strategy, row.results, *_means_and_spreads(seeds), site)
        for row in rows
        for site in row.results[0].sites
        for seeds in [[result.sites[site] for result in row.results]]
    ]


def _means_and_spreads(seeds: Sequence[Metrics]) -> tuple[Metrics, Metrics]:
    columns = {
        name: [seed[name] for seed in seeds]
        for name in seeds[0]
        if all(name in seed for seed in seeds)
    }
    means = {name: mean(values) for name, values in columns.items()}
    return means, {name: stdev(values) for name, values in columns.items() if len(values) > 1}


def records(rows: Sequence[Row]) -> list[dict[str, object]]:
    """The rows as flat records with the same keys, for JSON, CSV or a DataFrame."""
    names = dict.fromkeys(name for row in rows for name in row.means)
    return [
        {"scenario": row.scenario, "strategy": row.strategy}
        | ({"site": row.site} if row.site else {})
        | {"seeds": len(row.results)}
        | {
            name + suffix: figures.get(name)
            for name in names
            for suffix, figures in (("", row.means), ("_spread", row.spreads))
        }
        for row in rows
    ]


def _figures(result: Result, target: float) -> Metrics:
    figures, name = dict(result.figures), headline([result])
    for round_number, metrics in result.curve.items():
        if name != "loss" and name in metrics and metrics[name] >= target:
            figures["rounds_to_target"] = round_number
            break
    attackers = [device for device in result.devices if device.is_attacker]
    honest = [device for device in result.devices if not device.is_attacker]
    if attackers:
        figures["attackers_weight"] = sum(device.weight for device in attackers)
        figures["attackers_contribution"] = sum(device.contribution for device in attackers)
        figures["attackers_share"] = sum(device.compute_share for device in attackers)
    if honest:
        figures["least_selection_rate"] = min(device.selection_rate for device in honest)
        figures["longest_left_out"] = max(device.longest_out for device in honest)
        figures["shut_out"] = sum(device.weight == 0 for device in honest)
    return figures
