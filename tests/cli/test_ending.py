"""However a command is ended, it says so and leaves no process."""

import signal
import subprocess
import sys

import psutil
import pytest

from fedquorum.cli.main import main
from tests.support.commands import finish, read_until, started

# A command that does the work of a case, and then would not end for a long time.
COMMAND = """
import os, signal, sys, time, weakref
import fedquorum.api.interrupts, fedquorum.cli.main
from argparse import Namespace

def terminate(*_):
    signal.raise_signal(signal.SIGTERM)

def command(arguments):
    try:
{}
        time.sleep(60)
    finally:
        time.sleep(0.2)
        print("cleaned up", flush=True)

fedquorum.cli.main._parse = lambda words: Namespace(command=command)
"""


def ended(*lines):
    work = "\n".join(f"        {line}" for line in lines)
    with started(prelude=COMMAND.format(work)) as process:
        process.wait(30)
        return finish(process, 128 + signal.SIGINT)


@pytest.mark.parametrize(
    "lines",
    [
        ["weakref.finalize(Namespace(), terminate)"],
        ["os.register_at_fork(after_in_parent=terminate)", "os.fork() or os._exit(0)"],
        ["try: terminate()", "except BaseException: pass"],
        ["try: terminate()", "except BaseException: raise ImportError from None"],
        ["try: terminate()", "finally: terminate()"],
    ],
    ids=["finaliser", "fork hook", "swallowed", "turned into an error", "twice"],
)
def test_a_signal_is_not_lost(lines):
    assert ended(*lines) == "cleaned up\ninterrupted\n"


def test_a_signal_during_an_import_ends_the_command_at_once(tmp_path):
    (tmp_path / "slow.py").write_text("import __main__; __main__.terminate()")
    assert ended(f"sys.path.append({str(tmp_path)!r})", "import slow") == "interrupted\n"


def test_a_cleanup_that_hangs_is_cut_short():
    patience = "fedquorum.api.interrupts.CLEANUP_SECONDS = 0.1"
    assert ended(patience, "try: terminate()", "finally: time.sleep(60)") == "interrupted\n"


def test_sigterm_while_nodes_are_forked_ends_them_all(tmp_path):
    prelude = (
        "import os, signal, psutil\n"
        "def terminate():\n"
        "    print(*(child.pid for child in psutil.Process().children()), flush=True)\n"
        "    signal.raise_signal(signal.SIGTERM)\n"
        "os.register_at_fork(after_in_parent=terminate)"
    )
    with started("run", "--rounds=1000", "--out", tmp_path, prelude=prelude) as process:
        lines = finish(process, 128 + signal.SIGINT).splitlines()
    children = [
        int(word)
        for line in lines
        if line[:1].isdigit() and "node" not in line
        for word in line.split()
    ]
    assert lines[-1] == "interrupted"
    assert children and not any(map(psutil.pid_exists, children))


def test_a_run_whose_reader_leaves_says_so(tmp_path):
    words = [sys.executable, "-m", "fedquorum", "simulate", "--rounds=1000", "--out", tmp_path]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        read_until(run, "Genesis")
        run.stdout.close()
        (said,) = run.stderr.read().splitlines()
    assert run.returncode == 1
    assert said.startswith(f"error: the run in {tmp_path} stopped, because nothing reads")


@pytest.mark.parametrize(
    "words",
    [
        ["history", "run", "--round"],
        ["export", "run", "--to=model", "--round"],
        ["prune", "run", "--keep"],
        ["serve", "run", "--port"],
        ["node", "--rpc-port"],
        ["compare", "--seeds"],
        ["compare", "--workers"],
        ["compare", "--evaluate-every"],
    ],
    ids=" ".join,
)
def test_a_huge_number_is_refused(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*words, "9" * 100_000])
    assert "(100,000 characters) is over the limit of 100 digits" in capsys.readouterr().err
