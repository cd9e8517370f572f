from pathlib import Path

import msgspec
import pytest

from fedquorum.config.loading import build_config, to_toml
from fedquorum.config.rules import Rules
from fedquorum.errors import InputError
from fedquorum.learning.measures.figures import JOINT, MEASURES
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.parts.catalogue import BUILT_IN
from fedquorum.protocol.parts.valuation import FIGURES
from fedquorum.protocol.strategy import PRESETS, load_strategy, resolve
from tests.support.protocol import table


@pytest.mark.parametrize("preset", PRESETS)
def test_a_genesis_names_everything_and_survives_json(preset):
    run = table(preset)
    genesis = msgspec.json.decode(msgspec.json.encode(run.genesis), type=Genesis)
    assert genesis == run.genesis
    assert load_strategy(msgspec.structs.replace(genesis, strategy="gone"), None) == run.strategy


def test_settings_override_the_preset_in_any_spelling():
    settings = {"parts": {"valuation": " Loss_GTG"}, "rules": {"seats": 0.5, "retention": 0}}
    parts, rules, code = resolve(build_config({"strategy": "TV_FedAvg", **settings}))
    assert (parts.valuation, parts.selection, code) == ("loss-gtg", "top", None)
    assert (rules.seats, rules.retention, rules.loss, rules.invited) == (0.5, 0, "reported", 4)


def test_a_saved_config_leaves_the_presets_rules_unset():
    assert "seats" not in to_toml(build_config({}))


def test_validators_measure_only_what_the_parts_read():
    measured = ("confusion", "copy", "loss", "norm", "stretch", "trajectory")
    assert table("gated").strategy.figures == measured
    assert table("tv-fedavg", rules={"loss": "measured"}).strategy.figures == ("loss",)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strategy": "best"}, "strategy cannot be 'best'; choose from quorum, gated"),
        (
            {"parts": {"trainer": "adam"}},
            "parts.trainer cannot be 'adam'; choose from sgd, fedprox",
        ),
        (
            {"strategy": "gated", "parts": {"valuation": "None"}},
            "reputation = credit needs a valuation",
        ),
        ({"rules": {"invited": 5}}, "rules.invited is 5, but there are only 4 nodes"),
        ({"rules": {"criteria_weights": [5, 0, 1, 1]}}, "criteria_weights.1. cannot be 0"),
        ({"rules": {"share_floor": 0}}, "share_floor cannot be 0"),
        ({"parts": {"file": "absent.py"}}, "cannot read parts.file .*absent.py"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        resolve(build_config(settings))


def test_a_genesis_with_an_unset_rule_is_refused():
    genesis = msgspec.structs.replace(table("quorum").genesis, rules=Rules())
    with pytest.raises(InputError, match=r"leaves rules\.invited unset"):
        load_strategy(genesis, None)


def test_parts_can_ask_for_exactly_the_figures_that_validators_can_measure():
    only_within_merit = {"opposition"}
    assert set(FIGURES) == set(MEASURES).union(*JOINT.values()) - only_within_merit


def test_the_docs_name_every_preset_part_and_figure():
    docs = (Path(__file__).parents[2] / "docs" / "strategies.md").read_text(encoding="utf-8")
    names = [*PRESETS, *FIGURES, *(name for kind in BUILT_IN.parts.values() for name in kind)]
    assert [name for name in names if f"`{name}`" not in docs] == []


def test_the_seed_decides_first_shares_and_invitations():
    def start(seed):
        return table("tv-fedavg", [1] * 20, seed=seed, rules={"invited": 5}).state

    assert start(1) == start(1)
    assert start(1).invited != start(2).invited
    assert start(1).compute_shares != start(2).compute_shares
