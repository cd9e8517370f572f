"""`fedquorum compare`: strategies x scenarios x seeds, as a table and plots."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any

from fedquorum.api import comparisons
from fedquorum.api.comparisons import FOLDER, SEEDS, TARGET, Choice, Records
from fedquorum.cli.options import add_config_arguments, overrides_from, whole_number
from fedquorum.cli.sweep import print_sweep, ranges_from
from fedquorum.cli.tables import print_table
from fedquorum.scoring.sites import HEADLINES

# A figure's heading, the factor on its value, and its decimals.
COLUMNS = {
    "accuracy": ("accuracy %", 100, 1),
    "r2": ("R2", 1, 3),
    "loss": ("loss", 1, 3),
    "perplexity": ("perplexity", 1, 1),
    "worst_site_accuracy": ("worst site %", 100, 1),
    "personal_accuracy": ("personal %", 100, 1),
    "rounds_to_target": ("rounds to target", 1, 1),
    "auc": ("AUC", 1, 3),
    "precision": ("precision %", 100, 1),
    "recall": ("recall %", 100, 1),
    "worst_tenth_loss": ("worst tenth's loss", 1, 2),
    "trigger_success": ("trigger's success %", 100, 1),
    "flipped_accuracy": ("flipped class %", 100, 1),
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
        help="presets, alone, pooled, or all; the config's, fedavg and fedavg-honest if unset",
    )
    add("--scenarios", type=_names, metavar="A,B", help="named ones, or all")
    add("--seeds", type=_seeds, metavar="S,T", help=f"{SEEDS} from the config's on if unset")
    add("--target", type=float, default=TARGET, help="the accuracy or R2 to count rounds to")
    add("--evaluate-every", type=whole_number, default=1, metavar="R", help="rounds between tests")
    where = parser.add_mutually_exclusive_group().add_argument
    where(
        "--sweep",
        action="append",
        metavar="KEY=A,B",
        help="time live runs over these values of a setting; may be repeated",
    )
    add("--out", type=Path, default=FOLDER, metavar="DIR", help="resumed if it exists")
    add("--format", choices=("table", "csv", "json"), default="table")
    add("--by-site", action="store_true", help="print the figures of each site")
    where("--workers", type=whole_number, metavar="N", help="local processes; one a core if unset")
    where("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")


def run(arguments: Namespace) -> int:
    choice = Choice(arguments.strategies or [], arguments.scenarios or [], arguments.seeds or [])
    common = arguments.config, overrides_from(arguments), choice, arguments.out
    if ranges := ranges_from(arguments.sweep or []):
        table = sites = comparisons.sweep(*common, ranges)
    else:
        where = arguments.workers, arguments.scheduler
        every = arguments.evaluate_every
        table, sites = comparisons.compare(*common, arguments.target, every, *where)
    if arguments.format != "table":
        sys.stdout.write(
            comparisons.as_text(sites if arguments.by_site else table, arguments.format)
        )
    elif ranges:
        print_sweep(table, list(ranges))
    else:
        _print_comparison(table, arguments.target)
        if arguments.by_site or any(row["strategy"] in ("alone", "pooled") for row in table):
            _print_sites(sites)
    print(f"All figures and the plots are in {arguments.out}", file=sys.stderr)
    return 0


def _print_comparison(table: Records, target: float) -> None:
    names = [name for name in COLUMNS if name in table[0]]
    if "accuracy" in names or "r2" in names:
        names = [name for name in names if name != "loss"]
    print_table(
        ("scenario", "strategy"),
        ("\n".join(COLUMNS[name][0].rsplit(" ", 1)) for name in names),
        (
            [row["scenario"], row["strategy"], *(_entry(row, name) for name in names)]
            for row in table
        ),
    )
    seeds = table[0]["seeds"]
    spread = f"Means and standard deviations over {seeds} seeds" if seeds > 1 else "One seed"
    print(f"\n{spread}. The target is {target:g}; a dash means that a run never reached it.")


def _print_sites(sites: Records) -> None:
    name = next((name for name in HEADLINES if name in sites[0]), None)
    if name:
        entries: dict[tuple[str, str], list[str]] = defaultdict(list)
        for row in sites:
            entries[row["scenario"], row["site"]].append(_entry(row, name))
        print(f"\nEach site's {COLUMNS[name][0]} on its own test data:")
        strategies = dict.fromkeys(row["strategy"] for row in sites)
        print_table(("scenario", "site"), strategies, ([*key, *e] for key, e in entries.items()))


def _entry(row: dict[str, Any], name: str) -> str:
    if row[name] is None:
        return "-" if name == "rounds_to_target" else ""
    _, factor, decimals = COLUMNS[name]
    value, spread = factor * row[name], row[f"{name}_spread"]
    text = f"{value:.{decimals}f}" if abs(value) < 1e5 else f"{value:.0e}"
    if name in ("accuracy", "r2") and spread is not None and abs(value) < 1e5:
        text += f" +-{factor * spread:.{decimals}f}"
    return text


def _names(text: str) -> list[str]:
    if not (names := comparisons.listed(text)):
        raise ArgumentTypeError("expected names with commas between them")
    return names


def _seeds(text: str) -> list[int]:
    return list(map(whole_number, _names(text)))
