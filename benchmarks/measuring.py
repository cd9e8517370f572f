"""Time and memory of a command that prints a line for each round."""

import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil

JOB = Path(__file__).with_name("job.toml")
FEDQUORUM = (sys.executable, "-m", "fedquorum")


def peer_command(peer: str) -> list[object]:
    """Starts a peer's script in the environment that `make peers` builds for it."""
    python = JOB.parents[1] / ".peers" / peer / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"{peer} is not installed: run `make peers`")
    return [python, "-Wignore", JOB.with_name(f"{peer}_peer.py")]


def flags(settings: Mapping[str, object]) -> list[str]:
    return [f"--set={key}={value}" for key, value in settings.items()]


@dataclass
class Watched:
    ends: dict[int, float] = field(default_factory=dict)
    """Seconds from the launch until each round's line."""
    memory: dict[int, int] = field(default_factory=dict)
    """The proportional set size of all processes together, after some rounds."""
    accuracies: dict[int, float] = field(default_factory=dict)
    seconds: float = 0.0

    def round_seconds(self, after: int, through: int) -> float:
        return (self.ends[through] - self.ends[after]) / (through - after)

    def seconds_to(self, accuracy: float) -> float:
        reached = (number for number, each in self.accuracies.items() if each >= accuracy)
        return self.ends.get(next(reached, 0), math.nan)


def watch(command: Sequence[object], memory_after: Container[int] = ()) -> Watched:
    """Reading the memory takes time too, so keep those rounds out of what is timed."""
    watched, launch = Watched(), time.perf_counter()
    with psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if found := re.match(r"round +(\d+)(?:.*accuracy +([\d.]+)%)?", line):
                number = int(found[1])
                watched.ends[number] = time.perf_counter() - launch
                watched.accuracies[number] = float(found[2] or "nan")
                if number in memory_after:
                    watched.memory[number] = _memory_of(process)
        if process.wait():
            raise SystemExit(f"failed: {command}")
    watched.seconds = time.perf_counter() - launch
    return watched


def _memory_of(parent: psutil.Process) -> int:
    total = 0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for one run and its keys. It is on this disk, as /tmp may be in memory."""
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as name:
        os.environ["XDG_STATE_HOME"] = str(Path(name, "state").resolve())
        yield Path(name, "run")


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
