"""`report`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from fedquorum.errors import DISK_ERRORS, InputError
from fedquorum.files import write_durably

FORMATS = ("html", "json", "csv")


class Report(Struct, frozen=True):
    text: str
    file: Path | None
    """Where the text was written. JSON and CSV have no file unless one is named."""
    plots: list[Path]


def report(
    folder: Path,
    to: Path | None = None,
    form: str | None = None,
    plots: Path | None = None,
    plot_format: str = "pdf",
) -> Report:
    from fedquorum.audit.report.page import report_page
    from fedquorum.audit.report.rounds import Rounds
    from fedquorum.audit.report.summary import to_csv, to_json
    from fedquorum.node.folder import RunFolder

    run = RunFolder(folder)
    if not run.validators():
        raise InputError(f"{run.path} holds no validator's chain; use a validator's folder")
    form, target = _destination(folder, to, form)
    with closing(Rounds(run)) as rounds:
        rounds.refresh()
        text = {"html": report_page, "json": to_json, "csv": to_csv}[form](rounds)
        if target:
            with _writing(target, "--to"):
                write_durably(target, text.encode())
        if not plots:
            return Report(text, target, [])

        from fedquorum.audit.report.plots import save_plots

        with _writing(plots, "--plots"):
            return Report(text, target, save_plots(rounds, plots, plot_format))


def _destination(folder: Path, target: Path | None, form: str | None) -> tuple[str, Path | None]:
    """A report replaces an earlier one, but none of the run's own files."""
    if target is None:
        form = form or "html"
        return form, folder / "report.html" if form == "html" else None
    ending = target.suffix.lower().removeprefix(".")
    if target.is_dir():
        raise InputError(f"{target} is a folder; --to takes a file's name")
    if target.exists() and (ending not in FORMATS or _is_of_a_run(target)):
        raise InputError(f"{target} exists and is no report; choose another --to")
    return form or (ending if ending in FORMATS else "html"), target


def _is_of_a_run(file: Path) -> bool:
    is_named_so = any(map(file.match, ("run.json", "task.json", "genesis*.json")))
    return is_named_so and (file.parent / "run.json").exists()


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
