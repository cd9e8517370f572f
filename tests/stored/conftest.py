import shutil
import tarfile

import pytest

pytest.register_assert_rewrite("tests.stored.archive", "tests.stored.questions")

from tests.stored.archive import ARCHIVE, WRITTEN_IN  # noqa: E402


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder / "cases"


@pytest.fixture
def stored(originals, tmp_path, monkeypatch):
    """Gives a path in a copy of its case, as if the case had been written there by this user."""

    def copy(name):
        case = name.split("/")[0]
        shutil.copytree(originals / case, tmp_path / case)
        for config in (tmp_path / case).rglob("config.toml"):
            config.write_text(config.read_text().replace(WRITTEN_IN, str(tmp_path)))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / case / "state"))
        return tmp_path / name

    return copy
