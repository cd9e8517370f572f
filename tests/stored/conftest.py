import shutil
import tarfile

import pytest

pytest.register_assert_rewrite("tests.stored.archive", "tests.stored.questions")

from tests.stored.archive import ARCHIVES  # noqa: E402


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for form, path in ARCHIVES.items():
        with tarfile.open(path) as archive:
            archive.extractall(folder / str(form), filter="data")
    return folder


@pytest.fixture
def stored(originals, tmp_path, monkeypatch):
    """Gives a path in a copy of its case, as if the case had been written there by this user."""

    def copy(name, form=1):
        case = name.split("/")[0]
        shutil.copytree(originals / str(form) / "cases" / case, tmp_path / case)
        for config in (tmp_path / case).rglob("config.toml"):
            text = config.read_text().replace(f"/tmp/format-{form}/cases", str(tmp_path))
            config.write_text(text)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / case / "state"))
        return tmp_path / name

    return copy
