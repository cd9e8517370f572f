"""The archives that record.py wrote. Add one for each released format; change none."""

import json
import tarfile
from pathlib import Path

import pytest

ARCHIVES = {each: Path(__file__).with_name(f"format-{each}-kinds.tar.xz") for each in (1, 2)}


def answers_in(path):
    with tarfile.open(path) as archive:
        return json.load(archive.extractfile(archive.next()))


RECORDED = {form: answers_in(path) for form, path in ARCHIVES.items()}
ANSWERS = RECORDED[1]


def recorded_part(now, then):
    """`now` without the fields that later releases added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: recorded_part(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(recorded_part, now, then, strict=True))
    # The report's means and variances may differ in the last bit between machines.
    if isinstance(now, float) and isinstance(then, float) and now == pytest.approx(then, rel=1e-13):
        return then
    return now


def assert_as_recorded(now, then):
    assert recorded_part(now, then) == then
