import asyncio
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy

import fedquorum
from fedquorum import api
from fedquorum.audit.history import COLUMNS
from fedquorum.cli.main import main
from fedquorum.config.loading import build_config, parse_assignment
from tests.support import runs

DOCS = Path(__file__).parents[2] / "docs"


def test_the_documented_examples_run_inside_an_event_loop(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "msgspec.py").write_text("raise SystemExit('imported from the current folder')")
    names = {}

    async def notebook():
        for cell in re.findall(r"```python\n(.*?)```", (DOCS / "python-api.md").read_text(), re.S):
            exec(cell, names)

    asyncio.run(notebook())
    assert "round 3/3" in capsys.readouterr().out
    assert tuple(names["history"].columns) == COLUMNS
    assert len(names["history"]) == 15
    assert names["findings"].verdict == "verified"
    assert "<html" in names["page"].read_text()
    assert safetensors.numpy.load_file(names["model"])
    assert list(names["table"].strategy) == ["quorum", "fedavg"]
    assert list(fedquorum.history(names["folder"], device=1, round=2).device) == ["node-1"]
    assert fedquorum.prune(names["folder"]).through == 2


def test_the_documented_commands_run(tmp_path_factory, tmp_path):
    run = runs.copy_of(runs.live_run(tmp_path_factory), tmp_path)
    commands = re.findall(r"^fedquorum (.*)", (DOCS / "audit.md").read_text(), re.M)
    assert {command.split()[0] for command in commands} == {"history", "audit", "prune"}
    for command in commands:
        assert main([str(run.path) if word == "DIR" else word for word in command.split()]) == 0


def test_every_function_is_documented_with_its_arguments():
    text = (DOCS / "python-api.md").read_text()
    for name in set(fedquorum.__all__) - {"simulate"}:
        if inspect.isfunction(function := getattr(fedquorum, name)):
            (arguments,) = re.findall(rf"^\| `{name}\((.*?)\)`", text, re.M)
            assert re.findall(r"\w+", arguments) == list(inspect.signature(function).parameters)


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, fedquorum; sys.exit(len({'numpy', 'msgspec'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_settings_reach_the_command_line_unchanged():
    settings = {
        "names": ['a"b', "c\\d", "é 😀", "[x]"],
        "data.own_validation": True,
        "data.alpha": np.float64(1e-7),
        "task": Path("my task.py"),
        "attacks": [{"kind": "scale", "devices": range(2), "strength": -3}],
    }
    words = api._config_words(None, settings, None, None)
    assignments = [parse_assignment(word.removeprefix("--set=")) for word in words]
    settings["data.alpha"], settings["attacks"][0]["devices"] = 1e-7, [0, 1]
    assert build_config({}, assignments) == build_config({}, settings)


def test_bad_input_raises_with_its_cause(tmp_path):
    with pytest.raises(fedquorum.InputError, match=r"^unknown setting data\.nam; did you mean"):
        fedquorum.run(settings={"data.nam": "mnist"}, out=tmp_path / "run")
    with pytest.raises(fedquorum.InputError, match=r"^argument --seeds"):
        fedquorum.compare(seeds=[-1])
    with pytest.raises(fedquorum.InputError, match="resume needs out"):
        fedquorum.simulate(resume=True)
    assert not any(tmp_path.iterdir())


def test_a_failed_run_raises(tmp_path):
    settings = {"attacks": [{"kind": "nan", "devices": [0]}]}
    with pytest.raises(fedquorum.RunError, match="no update earned any weight"):
        fedquorum.simulate(nodes=1, rounds=1, settings=settings, out=tmp_path / "run")


def test_a_fault_is_returned(tmp_path_factory):
    findings = fedquorum.verify(runs.simulated_run(tmp_path_factory), genesis="0" * 64)
    assert (findings.passed, findings.fault.field) == (False, "genesis")


def test_an_interrupt_leaves_no_process(tmp_path, monkeypatch):
    others, started = set(psutil.Process().children(recursive=True)), set()

    class Interrupting:
        def write(self, text):
            if text.startswith("round"):
                started.update(set(psutil.Process().children(recursive=True)) - others)
                raise KeyboardInterrupt

        def flush(self):
            pass

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys, "stdout", Interrupting())
        fedquorum.run(nodes=2, rounds=1000, out=tmp_path / "run")
    assert len(started) >= 3
    assert not any(process.is_running() for process in started)
    assert fedquorum.history(tmp_path / "run", round=1).weight.sum() == pytest.approx(1)
