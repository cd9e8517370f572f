"""The archive that record.py wrote for format 1. Add one for each released format; change none."""

import json
import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).with_name("format-1-kinds.tar.xz")
WRITTEN_IN = "/tmp/format-1/cases"

with tarfile.open(ARCHIVE) as _archive:
    ANSWERS = json.load(_archive.extractfile(_archive.next()))


def recorded_part(now, then):
    """`now` without the fields that later releases added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: recorded_part(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(recorded_part, now, then))
    # The report's means and variances may differ in the last bit between machines.
    if isinstance(now, float) and isinstance(then, float) and now == pytest.approx(then, rel=1e-13):
        return then
    return now


def assert_as_recorded(now, then):
    assert recorded_part(now, then) == then
