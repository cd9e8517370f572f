"""`fedquorum report`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fedquorum.errors import DISK_ERRORS, InputError

if TYPE_CHECKING:
    from fedquorum.audit.report.rounds import Rounds

FORMATS = ("html", "json", "csv")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR")
    add("--to", type=Path, metavar="FILE", help="default: DIR/report.html; JSON and CSV print")
    add("--format", choices=FORMATS, help="default: as the name of FILE ends, or html")
    add("--plots", type=Path, metavar="DIR", help="also save each chart as a file there")
    add("--plot-format", choices=("pdf", "svg", "png"), default="pdf", help="default: pdf")


def run(arguments: Namespace) -> int:
    from fedquorum.audit.report.page import report_page
    from fedquorum.audit.report.rounds import Rounds
    from fedquorum.audit.report.summary import to_csv, to_json
    from fedquorum.files import write_durably
    from fedquorum.node.folder import RunFolder

    folder = RunFolder(arguments.folder)
    if not folder.validators():
        raise InputError(f"{folder.path} holds no validator's chain; use a validator's folder")
    form, target = _destination(arguments)
    with closing(Rounds(folder)) as rounds:
        rounds.refresh()
        text = {"html": report_page, "json": to_json, "csv": to_csv}[form](rounds)
        if target:
            with _writing(target, "--to"):
                write_durably(target, text.encode())
            print(f"Wrote {target}")
        else:
            sys.stdout.write(text)
        if arguments.plots:
            _save_plots(rounds, arguments.plots, arguments.plot_format)
    return 0


def _destination(arguments: Namespace) -> tuple[str, Path | None]:
    """A report replaces an earlier one, but none of the run's own files."""
    target: Path | None = arguments.to
    if target is None:
        form = arguments.format or "html"
        return form, arguments.folder / "report.html" if form == "html" else None
    ending = target.suffix.lower().removeprefix(".")
    if target.is_dir():
        raise InputError(f"{target} is a folder; --to takes a file's name")
    if target.exists() and (ending not in FORMATS or _is_of_a_run(target)):
        raise InputError(f"{target} exists and is no report; choose another --to")
    return arguments.format or (ending if ending in FORMATS else "html"), target


def _is_of_a_run(file: Path) -> bool:
    is_named_so = any(map(file.match, ("run.json", "task.json", "genesis*.json")))
    return is_named_so and (file.parent / "run.json").exists()


def _save_plots(rounds: "Rounds", folder: Path, extension: str) -> None:
    from fedquorum.audit.report.plots import save_plots

    with _writing(folder, "--plots"):
        paths = save_plots(rounds, folder, extension)
    # The figures may be on their way to another program.
    print(f"Saved {len(paths)} plots in {folder}", file=sys.stderr)


@contextmanager
def _writing(path: Path, option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in DISK_ERRORS:
            raise
        raise InputError(
            f"cannot write {path}: {error.strerror}; choose another {option}"
        ) from None
