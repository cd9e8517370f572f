"""`fedquorum report`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.api.reports import FORMATS, report


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR")
    add("--to", type=Path, metavar="FILE", help="default: DIR/report.html; JSON and CSV print")
    add("--format", choices=FORMATS, help="default: as the name of FILE ends, or html")
    add("--plots", type=Path, metavar="DIR", help="also save each chart as a file there")
    add("--plot-format", choices=("pdf", "svg", "png"), default="pdf", help="default: pdf")


def run(arguments: Namespace) -> int:
    made = report(
        arguments.folder, arguments.to, arguments.format, arguments.plots, arguments.plot_format
    )
    sys.stdout.write(f"Wrote {made.file}\n" if made.file else made.text)
    if arguments.plots:
        # The figures may be on their way to another program.
        print(f"Saved {len(made.plots)} plots in {arguments.plots}", file=sys.stderr)
    return 0
