"""Whole runs: every preset learns, and the default stands up to the scenarios."""

import pytest

from fedquorum.config.loading import build_config
from fedquorum.protocol.strategy import PRESETS
from fedquorum.sim.compare.grid import HONEST_FEDAVG, grid
from fedquorum.sim.compare.result import play_cell
from tests.support.rounds import Federation

TEN = build_config({}, {"nodes": 10, "rounds": 8, "training.steps": 30})


def results(scenario, *strategies):
    return [play_cell(cell) for cell in grid(TEN, strategies, [scenario], [0], TEN.rounds)]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_learns(preset):
    settings = {"strategy": preset, "nodes": 5, "rounds": 3, "training.steps": 15}
    first, _, last = Federation.of(settings).rounds()
    assert last.metrics["loss"] < first.metrics["loss"]
    assert last.metrics["accuracy"] > 0.4


@pytest.mark.parametrize(
    "scenario",
    ["flipped", "scaled", "lied-samples-flipped", "inner-product", "free-riders", "copiers"],
)
def test_quorum_gives_attackers_no_weight_and_the_least_share(scenario):
    ours, honest = results(scenario, "quorum", HONEST_FEDAVG)
    assert ours.figures["accuracy"] > honest.figures["accuracy"] - 0.02
    for device in ours.devices:
        assert (device.weight == 0) == device.is_attacker
        assert (device.compute_share == pytest.approx(0.025)) == device.is_attacker


def test_the_attacks_do_break_the_undefended():
    for broken in results("lied-loss", "fedavg", "tv-fedavg"):
        assert broken.figures["accuracy"] < 0.3


@pytest.mark.parametrize("scenario", ["plain", "skewed", "late-start"])
def test_quorum_shuts_no_honest_device_out(scenario):
    (ours,) = results(scenario, "quorum")
    assert all(device.weight > 0 for device in ours.devices)
