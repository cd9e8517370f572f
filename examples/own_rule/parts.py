"""Parts of your own. Run them with: fedquorum run examples/own_rule/config.toml"""

from statistics import median

from fedquorum.protocol.parts.own import Round, part, preset


@part("selection", figures=["loss"])
def three_strikes(this: Round) -> list[bool]:
    """A loss over twice the median is a strike. Three in a row leave a device out for good."""
    limit = 2 * median(device.figures["loss"] for device in this.devices)
    for device in this.devices:
        if device.memory["strikes"] < 3:
            struck = device.figures["loss"] > limit
            device.memory["strikes"] = device.memory["strikes"] + 1 if struck else 0
    return [device.memory["strikes"] == 0 for device in this.devices]


@part("weighting", figures=["loss"])
def inverse_loss(this: Round) -> list[float]:
    return [device.samples / (0.01 + device.figures["loss"]) for device in this.devices]


# A strategy named `strict`, which can be compared with the built-in ones.
strict = preset("fedavg", selection=three_strikes, weighting=inverse_loss, allocation="samples")
