import asyncio
import inspect
import logging
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
import safetensors.numpy

import fedquorum
from fedquorum.api import library
from fedquorum.audit.history import COLUMNS
from fedquorum.cli.main import main
from fedquorum.config.loading import build_config
from tests.support import runs
from tests.support.commands import all_gone, read_until
from tests.support.hosts import free_ports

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
    assert {command.split()[0] for command in commands} == {
        "history",
        "contributions",
        "audit",
        "prune",
    }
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


def test_settings_reach_the_child_unchanged():
    settings = {
        "names": ['a"b', "c\\d", "é 😀", "[x]"],
        "data.own_validation": True,
        "data.alpha": np.float64(1e-7),
        "task": Path("my task.py"),
        "attacks": [{"kind": "scale", "devices": range(2), "strength": -3}],
    }
    assignments = msgspec.msgpack.decode(msgspec.msgpack.encode(library._overrides(settings)))
    settings["data.alpha"], settings["attacks"][0]["devices"] = 1e-7, [0, 1]
    assert build_config({}, assignments) == build_config({}, settings)


def test_bad_input_raises_with_its_cause(tmp_path):
    with pytest.raises(fedquorum.InputError, match=r"^unknown setting data\.nam; did you mean"):
        fedquorum.run(settings={"data.nam": "mnist"}, out=tmp_path / "run")
    with pytest.raises(fedquorum.InputError, match=r"^seed cannot be -1"):
        fedquorum.compare(seeds=[-1], out=tmp_path / "comparison")
    with pytest.raises(fedquorum.InputError, match=r"^scheduler: Expected `str"):
        fedquorum.simulate(scheduler=8786, out=tmp_path / "run")
    with pytest.raises(fedquorum.InputError, match="resume needs --out"):
        fedquorum.simulate(resume=True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "call",
    [
        lambda huge: fedquorum.run(seed=huge),
        lambda huge: fedquorum.run(settings={"attacks": [{"devices": [huge]}]}),
        lambda huge: fedquorum.compare(seeds=[huge]),
        lambda huge: fedquorum.compare(seeds=range(huge)),
        lambda huge: fedquorum.compare(sweep={"nodes": [huge]}),
        lambda huge: fedquorum.history("run", round=huge),
        lambda huge: fedquorum.history("run", device=huge),
        lambda huge: fedquorum.prune("run", keep=huge),
    ],
)
def test_a_huge_number_is_refused(call):
    with pytest.raises(fedquorum.InputError, match="limit of 100"):
        call(10**100_000)


def test_a_childs_outcome_does_not_depend_on_what_it_prints(tmp_path, capsys):
    task = tmp_path / "task.py"
    task.write_text(
        "import logging, sys\n"
        "print('error: only a word', file=sys.stderr)\n"
        "logging.getLogger('fedquorum.node').warning('a copy is damaged')\n"
        "raise ValueError('my own')\n"
    )
    with pytest.raises(fedquorum.RunError, match=r"^ValueError\('my own'\)$"):
        fedquorum.simulate(settings={"task": task}, out=tmp_path / "run")
    shown = capsys.readouterr().err
    assert shown.startswith("error: only a word\nnote: a copy is damaged\nTraceback")
    assert f'{task}", line 4' in shown


def test_warnings_are_notes_in_this_process_too(monkeypatch, capsys):
    def history(*_):
        for _ in range(2):
            logging.getLogger("fedquorum.node").warning("a copy is %s", "damaged\x1b")
        return []

    monkeypatch.setattr("fedquorum.api.reading.history", history)
    fedquorum.history("run")
    assert main(["history", "run"]) == 0
    assert capsys.readouterr().err == 2 * "note: a copy is damaged\\x1b\n"


def test_reading_a_run_loads_no_pytorch_and_starts_no_process(tmp_path_factory, tmp_path):
    run = runs.copy_of(runs.simulated_run(tmp_path_factory), tmp_path)
    code = (
        "import sys, fedquorum, fedquorum.api.library as library; library.in_child = None\n"
        "for name in ('history', 'verify', 'report', 'prune'):\n"
        "    getattr(fedquorum, name)(sys.argv[1])\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, run.path], check=True)


@pytest.mark.long
def test_a_party_founds_and_runs_a_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings, (port,) = {"nodes": 1, "names": ["north"], "rounds": 1}, free_ports(1)
    made = fedquorum.keygen(name="north", broker=f"127.0.0.1:{port}", settings=settings)
    founded = fedquorum.genesis(settings=settings)
    assert made.card.is_file()
    assert [(m.address, m.broker) for m in founded.members] == [(made.address, f"127.0.0.1:{port}")]
    folder = fedquorum.run_node(hash=founded.hash, settings=settings)
    assert fedquorum.verify(folder, genesis=founded.hash).passed


def test_a_server_does_not_outlive_a_killed_caller(tmp_path_factory):
    code = "import sys, fedquorum; fedquorum.serve(sys.argv[1], port=0)"
    words = [sys.executable, "-c", code, runs.simulated_run(tmp_path_factory)]
    with psutil.Popen(words, stdout=subprocess.PIPE, text=True) as caller:
        try:
            read_until(caller, "http://127.0.0.1:")
            (server,) = caller.children()
        finally:
            caller.kill()
    assert all_gone([server])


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
            if re.search("^round", text, re.M):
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


def test_signatures_can_be_inspected():
    functions = [each for each in vars(library).values() if inspect.isfunction(each)]
    public = [each for each in functions if each.__name__ in fedquorum.__all__]
    assert "DataFrame" in {inspect.signature(each).return_annotation for each in public}
