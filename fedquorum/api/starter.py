"""`init`: a starter project."""

from importlib.resources import files
from pathlib import Path

from fedquorum.errors import InputError

TEMPLATES = ("fedquorum.toml", "task.py")


def init(folder: Path) -> list[Path]:
    """Write a config and a task into `folder`, unless either is there already."""
    paths = [folder / name for name in TEMPLATES]
    try:
        for path in paths:
            if path.exists() or path.is_symlink():
                raise InputError(f"{path} exists already, so nothing was written")
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                file.write((files("fedquorum.api") / "templates" / path.name).read_bytes())
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from None
    return paths
