"""A live run of 1,000 rounds on the digits, and the commands that read it."""

import re
import subprocess
from functools import partial
from itertools import pairwise

from measuring import FEDQUORUM, print_row, scratch, spread, timed, watch

from fedquorum.deploy.disk import bytes_needed
from fedquorum.node.folder import RunFolder

ROUNDS, STRETCH, REPEATS = 1000, 200, 5
URL = re.compile(r"http://[\d.:]+")


def print_time(label: str, *words: object) -> None:
    command = [*FEDQUORUM, *map(str, words)]
    run = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    print_row(label, spread([timed(run)[1] for _ in range(REPEATS)]))


def main() -> None:
    with scratch() as run:
        # The last round is left out: the nodes are already leaving when its line comes.
        marks = [10, *range(STRETCH, ROUNDS, STRETCH), ROUNDS - 1]
        settings = f"--rounds={ROUNDS}", "--set=training.steps=5"
        watched = watch([*FEDQUORUM, "run", *settings, "--out", run], marks)
        print_row("rounds", "round, s", "memory, GB")
        for first, last in pairwise(marks):
            seconds, memory = watched.round_seconds(first, last), watched.memory[last] / 1e9
            print_row(f"{first + 1} to {last}", f"{seconds:.3f}", f"{memory:.3f}")
        used = sum(file.stat().st_size for file in run.rglob("*") if file.is_file())
        print_row(
            "disk, used and announced, MB", used // 10**6, bytes_needed(RunFolder(run)) // 10**6
        )

        print_row("command", "seconds, median (range)")
        print_time("--help", "--help")
        one_device = "--device=2", "--format=json"
        print_time("history of a device, from the folder", "history", run, *one_device)
        serve = [*FEDQUORUM, "serve", run, "--port=0"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(found[0] for line in server.stdout if (found := URL.search(line)))
                print_time("the same over JSON-RPC", "history", url, *one_device)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
