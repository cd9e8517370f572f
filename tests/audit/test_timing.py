"""The division of a round's time: on logs with known answers, and on a real run."""

import pytest

from fedquorum.audit.report.timing import PARTS, round_times
from fedquorum.config.settings import Config
from fedquorum.node.events import Committed, EventReader, Settled, Span, Started, Traffic
from fedquorum.node.folder import RunFolder
from tests.support.chain import make_keys, make_spec
from tests.support.reports import FIRST_STRETCH, ROUNDS, append_events, live_run

DEVICE = 4


def folder(path, logs, mode="live"):
    run = RunFolder.create(path, mode, Config(), make_spec(make_keys(5)), (), {})
    for node, events in logs.items():
        append_events(run, node, events)
    return run


def validator(number, start, collect=10, missing=(), updates=1, view=0):
    """A round of `collect` + 7.5 seconds: 1 to seal, 4 to attest, 0.5 to aggregate, 2 to settle."""
    ready = start + collect
    return [
        Span(number, "collect", start, ready),
        Span(number, "seal", ready, ready + 1),
        Committed(number, 2 * number - 1, view, ready + 1),
        Span(number, "attest", ready + 1, ready + 5),
        Span(number, "aggregate", ready + 5, ready + 5.5),
        Span(number, "settle", ready + 5.5, ready + 7.5),
        Committed(number, 2 * number, 0, ready + 7.5),
        Traffic(number, 3, 100, 0, 0, {}),
        Settled(number, 0, updates, missing, 1),
    ]


def device(number, start, training=6):
    """1 second to download, then training with 2 of throttling, and 3 to upload with 1."""
    trained = start + 1 + training
    return [
        Span(number, "download", start, start + 1),
        Span(number, "train", start + 1, trained, 2),
        Span(number, "upload", trained, trained + 3, 1),
    ]


def parts(time):
    assert sum(getattr(time, part) for part in PARTS) == pytest.approx(time.wall)
    return {part: getattr(time, part) for part in PARTS if getattr(time, part)}


AGREEING = {"evaluation": 4, "consensus": 3, "aggregation": 0.5}
PLAIN = {"training": 4, "throttle": 3, "transfer": 3, **AGREEING}


def test_the_wait_is_divided_along_the_device_that_came_last(tmp_path):
    logs = {
        0: [Started(1, 100, 1), *validator(1, 100, updates=2, view=2)],
        1: validator(1, 100, updates=2, view=2),
        3: device(1, 100, training=3),
        DEVICE: device(1, 100),
    }
    (time,) = round_times(folder(tmp_path, logs))
    assert parts(time) == PLAIN
    assert (time.wall, time.timed_by, time.waited_for) == (17.5, 0, DEVICE)
    assert (time.view_changes, time.messages, time.bytes) == (2, 6, 200)


@pytest.mark.parametrize("late_log", [[], device(1, 100, training=60)], ids=["dead", "late"])
def test_waiting_for_a_missing_device_is_neither_consensus_nor_training(tmp_path, late_log):
    logs = {0: validator(1, 100, collect=40, missing=(3,)), 3: late_log, DEVICE: device(1, 100)}
    (time,) = round_times(folder(tmp_path, logs))
    assert parts(time) == PLAIN | {"waiting": 30}


def test_a_device_that_starts_late_is_waited_for(tmp_path):
    logs = {0: validator(1, 100, collect=15), DEVICE: [Started(1, 105, 1), *device(1, 105)]}
    (time,) = round_times(folder(tmp_path, logs))
    assert parts(time) == PLAIN | {"waiting": 5}


def test_devices_whose_logs_are_on_other_hosts_count_as_waiting(tmp_path):
    logs = {2: [*device(1, 100), *validator(1, 100, collect=12, updates=5)]}
    (time,) = round_times(folder(tmp_path, logs))
    assert parts(time) == PLAIN | {"waiting": 2}


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_device_on_another_clock_gives_the_same_parts(tmp_path, skew):
    logs = {0: validator(1, 5000), DEVICE: device(1, 5000 + skew)}
    assert parts(round_times(folder(tmp_path, logs))[0]) == PLAIN


def test_a_folder_with_only_a_device_has_its_own_phases(tmp_path):
    logs = {DEVICE: [Started(1, 100, 1), *device(1, 100), Committed(1, 2, 0, 120)]}
    (time,) = round_times(folder(tmp_path, logs))
    assert parts(time) == {"training": 4, "throttle": 3, "transfer": 3, "other": 10}


def test_the_pause_within_a_resumed_round_is_not_counted(tmp_path):
    resumed = [Started(1, 9000, 2), *validator(1, 9000 - 11)[3:]]
    logs = {0: [Started(1, 100, 1), *validator(1, 100)[:3], *resumed], DEVICE: device(1, 100)}
    (time,) = round_times(folder(tmp_path, logs))
    assert (time.wall, parts(time)) == (17.5, PLAIN)


def test_a_validator_that_lost_its_disk_times_no_round_until_it_has_caught_up(tmp_path):
    steady = [each for number in range(1, 5) for each in validator(number, 17.5 * number)]
    fetched = [Committed(number, 2 * number, 0, 60) for number in (1, 2)]
    wiped = [*validator(1, 17.5), Started(1, 60, 2), *fetched, *validator(3, 60, collect=2.5)]
    times = round_times(folder(tmp_path, {0: [*wiped, *validator(4, 70)], 1: steady}))
    assert [(time.timed_by, time.wall) for time in times] == [(t, 17.5) for t in (0, 1, 1, 0)]


def test_a_round_in_progress_has_no_time_yet(tmp_path):
    run = folder(tmp_path, {0: [*validator(1, 100), *validator(2, 117.5)[:4]]})
    assert [time.round for time in round_times(run)] == [1]


def test_a_simulated_round_has_no_consensus(tmp_path):
    events = [
        Started(1, 100, 1),
        Span(1, "train", 100, 101, device=3),
        Span(1, "collect", 100, 105),
        Span(1, "attest", 105, 107),
        Span(1, "aggregate", 107, 108),
        Committed(1, 2, 0, 108),
    ]
    (time,) = round_times(folder(tmp_path, {0: events}, "simulated"))
    assert parts(time) == {"training": 5, "evaluation": 2, "aggregation": 1}


def test_a_real_runs_parts_add_up_to_the_time_between_commits(tmp_path_factory):
    run = live_run(tmp_path_factory)
    times = round_times(run)
    assert [time.round for time in times] == list(range(1, ROUNDS + 1))
    for time in times:
        events = list(EventReader(run.node(time.timed_by).events).read())
        commits = {e.height: e.time for e in events if isinstance(e, Committed)}
        starts = {e.round: e.time for e in events if isinstance(e, Started)}
        assert starts.keys() == {1, FIRST_STRETCH + 1}
        began = starts.get(time.round) or commits[2 * time.round - 2]
        assert sum(parts(time).values()) == pytest.approx(commits[2 * time.round] - began, abs=1e-5)
        spans = [e for e in events if isinstance(e, Span) and e.round == time.round]
        agreeing = sum(span.end - span.start for span in spans if span.phase in ("seal", "settle"))
        assert time.consensus == pytest.approx(agreeing)
        assert time.training > 0
