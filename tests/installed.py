"""The package as users install it. `make wheel` runs this file; it needs a package index."""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_works_from_any_folder(tmp_path, source):
    venv.create(environment := tmp_path / "environment", with_pip=True)
    # The dependencies are borrowed, as PyTorch takes gigabytes. The checkout is not: Python
    # reads no `.pth` file in a folder that it found through one.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    def command(program, *words):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        words = [environment / "bin" / program, *words]
        return subprocess.check_output(words, cwd=tmp_path, env=variables, text=True)

    command("pip", "install", "--no-deps", "--ignore-installed", source(tmp_path))
    assert str(packages) in command("python", "-c", "import fedquorum; print(fedquorum.__file__)")
    command("fedquorum", "init", "project")
    command("fedquorum", "run", "project/fedquorum.toml", "--rounds=2", "--out=run")
    assert "verified" in command("fedquorum", "audit", "run").lower()
    command("fedquorum", "report", "run")
    assert "Plotly" in (tmp_path / "run" / "report.html").read_text()
    assert len(list(packages.glob("fedquorum/contracts/*.vy"))) == 2
