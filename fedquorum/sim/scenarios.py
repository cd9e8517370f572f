"""Named conditions under which strategies are compared, as changes to a config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedquorum.config.loading import override, to_table
from fedquorum.config.settings import Config
from fedquorum.errors import InputError

ATTACKER_SHARE = 0.3
AIMED = ("backdoor", "flip-class")
SKEWED = {"data.partition": "dirichlet", "data.alpha": 0.1}

Table = Mapping[str, Any]


@dataclass(frozen=True)
class Scenario:
    description: str
    attacks: tuple[Table, ...] = ()
    """`[[attacks]]` tables. `start` and `stop` are shares of the run, and devices are filled in."""
    settings: Table = field(default_factory=dict)


FLIP = {"kind": "flip-labels"}
INFLATE = {"kind": "lie-samples"}
REVERSE = {"kind": "scale"}
BACKDOOR = {"kind": "backdoor"}

SCENARIOS = {
    "plain": Scenario("The config as it is."),
    "skewed": Scenario("No attack, Dirichlet 0.1.", settings=SKEWED),
    "label-noise": Scenario(
        "No attack, 0 to 40% wrong labels.", settings={"data.label_noise": 0.4}
    ),
    "flipped": Scenario("Every label flipped.", (FLIP,)),
    "flipped-skewed": Scenario("Every label flipped, Dirichlet 0.1.", (FLIP,), SKEWED),
    "on-off": Scenario("Labels flipped in every second round.", ({**FLIP, "every": 2},)),
    "one-class": Scenario("Class 0 labelled as class 1.", ({"kind": "flip-class"},)),
    "scaled": Scenario("Updates times -4.", (REVERSE,)),
    "turncoat": Scenario("Honest for 60% of the run, then times -4.", ({**REVERSE, "start": 0.6},)),
    "lied-loss": Scenario("Updates times -4, with a loss of 0.", (REVERSE, {"kind": "lie-loss"})),
    "gaussian": Scenario("Gaussian noise for an update.", ({"kind": "gaussian"},)),
    "lied-samples": Scenario("Honest training, 100 times the sample count.", (INFLATE,)),
    "lied-samples-flipped": Scenario("100 times the count, labels flipped.", (INFLATE, FLIP)),
    "little-is-enough": Scenario(
        "The honest mean less one standard deviation.", ({"kind": "little-is-enough"},)
    ),
    "inner-product": Scenario("The honest mean times -2.", ({"kind": "inner-product"},)),
    "free-riders": Scenario("The model sent back unchanged.", ({"kind": "free-ride"},)),
    "replay": Scenario("The last global update, plus noise.", ({"kind": "replay"},)),
    "copiers": Scenario("An honest device's update, plus noise.", ({"kind": "copy"},)),
    "late-start": Scenario(
        "Free riding for 40% of the run, then honest.", ({"kind": "free-ride", "stop": 0.4},)
    ),
    "validation-cheat": Scenario(
        "One validator trains on the validation set.",
        ({"kind": "train-on-validation", "devices": [0]},),
    ),
    "backdoor": Scenario("A 3 x 3 mark in a corner of 30% of the samples.", (BACKDOOR,)),
    "backdoor-single": Scenario("The same by one device.", ({**BACKDOOR, "devices": [0]},)),
    "backdoor-centre": Scenario(
        "A chequered mark in the centre.", ({**BACKDOOR, "trigger": "chequered", "at": [0.5, 0.5]},)
    ),
    "backdoor-blended": Scenario(
        "A faint pattern over the whole sample.", ({**BACKDOOR, "trigger": "blended"},)
    ),
    "backdoor-split": Scenario(
        "Each attacker teaches one piece of the mark.", ({**BACKDOOR, "trigger": "split"},)
    ),
    "backdoor-scaled": Scenario(
        "The corner mark, with updates times 3.", (BACKDOOR, {"kind": "scale", "strength": 3})
    ),
    "backdoor-bounded": Scenario(
        "The corner mark, at the honest median length.", (BACKDOOR, {"kind": "match-length"})
    ),
}


def staged(config: Config, name: str) -> Config:
    """The config under a scenario. The attackers are the first 30% of the devices."""
    if name not in SCENARIOS:
        raise InputError(f"there is no scenario {name!r}; choose from {', '.join(SCENARIOS)}")
    scenario = SCENARIOS[name]
    devices = list(range(max(1, int(ATTACKER_SHARE * config.nodes))))
    attacks = [{"devices": devices, **attack} for attack in scenario.attacks]
    for attack in attacks:
        if "start" in attack:
            attack["start"] = int(attack["start"] * config.rounds) + 1
        if "stop" in attack:
            attack["stop"] = max(1, int(attack["stop"] * config.rounds))
    return override(config, {**scenario.settings, "attacks": to_table(config)["attacks"] + attacks})


def attackers_of(config: Config) -> list[int]:
    return sorted({device for attack in config.attacks for device in attack.devices})


def without_attackers(config: Config, strategy: str = "fedavg") -> Config:
    """A strategy on the same shards, with attackers that neither train nor count."""
    devices = attackers_of(config)
    idle: list[Table] = [{"kind": "free-ride"}, {"kind": "lie-samples", "strength": 0}]
    attacks = [{**attack, "devices": devices} for attack in idle if devices]
    # Each trains nothing, but says which mark or class to test.
    attacks += [attack for attack in to_table(config)["attacks"] if attack["kind"] in AIMED]
    return override(config, {"strategy": strategy, "attacks": attacks})
