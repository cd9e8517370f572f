"""Devices that misbehave in what they train, send or declare."""

from typing import Annotated

from fedquorum.config.section import DeviceIndex, Section, about


class Attack(Section, frozen=True):
    kind: Annotated[str, about("What the attackers do.")]
    devices: Annotated[tuple[DeviceIndex, ...], about("Who does it, counted from 0.")]
