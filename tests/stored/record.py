"""Have a release write a run folder of every kind, and archive them with its answers.

    git worktree add /tmp/released COMMIT
    python tests/stored/record.py /tmp/released

This writes format-N-kinds.tar.xz beside itself, and never replaces an archive. It holds:

    cases/NAME/     run/, the user's own files, and state/ with keys that were made only for this;
                    across hosts, cards/, genesis/ and a folder for each party
    answers.json    for each kind of question, the answer for each run folder
"""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

SERVED = (
    "live/run",
    "live-extended/run",
    "live-sealed/run",
    "live-pruned/run",
    "simulated-extended/run",
    "hosts-extended/north/run",
)
TAMPERED = ("live/run", "simulated/run", "hosts-tables/north/run")


def answers_for(cases, scratch):
    import questions
    from tampering import TAMPERS

    def copy_of(name):
        shutil.rmtree(scratch, ignore_errors=True)
        return shutil.copytree(cases / name, scratch)

    def tampered(name, tamper):
        tamper(run := copy_of(name))
        return questions.audit(run)

    runs = sorted(str(file.parent.relative_to(cases)) for file in cases.rglob("run.json"))
    forged = [name for name in runs if name.startswith("forged-")]
    # A device's own folder is only for going on: the commands read a validator's.
    whole = [name for name in runs if name not in forged and "/clinic/" not in name]
    return {
        "reading": {
            name: questions.reading(copy_of(name), (cases / name).with_name("parts.py"))
            for name in whole
        },
        "pruning": {name: questions.pruning(copy_of(name)) for name in whole},
        "serving": {name: questions.serving(copy_of(name)) for name in SERVED},
        "forged": {name: questions.audit(copy_of(name)) for name in forged},
        "tampered": {
            name: {title: tampered(name, tamper) for title, tamper in TAMPERS.items()}
            for name in TAMPERED
        },
    }


def anonymous(entry):
    if "__pycache__" in entry.name or entry.name.endswith(".log"):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def record(source):
    sys.path.insert(0, str(source))
    os.environ["PYTHONPATH"] = str(source)
    import writing

    import fedquorum
    from fedquorum.node.folder import FORMAT

    assert Path(fedquorum.__file__).is_relative_to(source), fedquorum.__file__
    archive = Path(__file__).with_name(f"format-{FORMAT}-kinds.tar.xz")
    if archive.exists():
        sys.exit(f"{archive} exists already")
    # Configs hold absolute paths. The tests put their own folder in the place of this one.
    root = Path(f"/tmp/format-{FORMAT}")
    (root / "cases").mkdir(parents=True)
    writing.write_all(root / "cases")
    answers = answers_for(root / "cases", root / "copy")
    (root / "answers.json").write_text(json.dumps(answers))
    with tarfile.open(archive, "x:xz", preset=9) as tar:
        for name in ("answers.json", "cases"):
            tar.add(root / name, name, filter=anonymous)
    shutil.rmtree(root)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
