"""The manual's examples and links work."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

from fedquorum.cli.main import COMMANDS, EXAMPLES, main
from fedquorum.config.loading import build_config, load_config

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configs_are_valid_and_commands_parse(page, monkeypatch):
    for text in blocks(page, "toml"):
        build_config(tomllib.loads(text))
    for name in COMMANDS:
        monkeypatch.setattr(f"fedquorum.cli.{name}.run", lambda arguments: 0)
    for line in re.findall(r"^fedquorum (.*)", "".join(blocks(page, "sh")), re.M):
        assert main(shlex.split(line, comments=True)) == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_an_example_that_parses(name, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert f"fedquorum {name} {EXAMPLES[name]}" in capsys.readouterr().out
    monkeypatch.setattr(f"fedquorum.cli.{name}.run", lambda arguments: 0)
    assert main([name, *EXAMPLES[name].split()]) == 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("page", "shown"),
    [
        ("README.md", "verified"),
        ("docs/start.md", "saved"),
        ("docs/measure.md", "network.delay"),
        ("docs/check.md", "left out"),
        ("docs/privacy.md", "epsilon"),
    ],
)
def test_a_walk_through_runs_as_it_is_written(page, shown, tmp_path):
    script = "\n".join(re.findall(r"^fedquorum .*", "".join(blocks(ROOT / page, "sh")), re.M))
    defined = f'fedquorum() {{ "{sys.executable}" -m fedquorum "$@"; }}\n'
    done = subprocess.run(
        ["sh", "-ec", defined + script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert shown in done.stdout.lower()


def test_the_examples_configs_are_valid():
    configs = [load_config(path) for path in (ROOT / "examples").rglob("*.toml")]
    assert {"graded-shapley", "tv-fedavg", "fedtsv"} <= {config.strategy for config in configs}


def test_the_shapley_examples_print_what_they_say(capsys):
    for code in blocks(ROOT / "docs" / "strategies.md", "python"):
        exec(code, {})
        printed = capsys.readouterr().out.splitlines()
        assert set(re.findall(r"print.*  # (.*)", code)) <= set(printed)


def test_an_exported_model_labels_new_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iris = load_iris(as_frame=True)
    truth = iris.target_names[iris.target]
    iris.data.assign(outcome=truth).to_csv("patients.csv", index=False)
    iris.data.to_csv("new.csv", index=False)
    page, names = ROOT / "docs" / "data.md", {}
    for line in "".join(blocks(page, "sh")).splitlines():
        assert main(line.replace("fedquorum run", "fedquorum simulate").split()[1:]) == 0
    exec(blocks(page, "python")[0], names)
    assert (names["labels"] == truth).mean() > 0.9
