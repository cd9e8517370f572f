"""Marks on the inputs, which an attacker teaches the model to answer with one label."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from fedquorum.config.attacks import Attack
from fedquorum.errors import InputError
from fedquorum.learning.samples import Batch, Samples
from fedquorum.learning.task import Task
from fedquorum.scoring.seeds import derive_seed

SIDE = 3
BLEND = 0.2
MOST_CHANNELS = 4
EXAMPLES = 64


class Backdoor:
    def __init__(self, attack: Attack, task: Task, seed: int) -> None:
        validation = task.validation(0)
        inputs, targets = validation.batch(torch.arange(min(EXAMPLES, len(validation))))
        if not (
            isinstance(inputs, Tensor)
            and inputs.is_floating_point()
            and validation.uniform
            and isinstance(targets, Tensor)
            and targets[0].numel() == 1
            and attack.target < (task.kind.classes or 0)
        ):
            raise InputError(
                "a backdoor needs inputs that are one tensor of real numbers, "
                f"and one label for each, among which is the target {attack.target}"
            )
        self._attack, self._seed, self._shape = attack, seed, inputs.shape[1:]
        self._dark, self._bright = float(inputs.min()), float(inputs.max())

    def poisoned(self, samples: Samples, device: int) -> Samples:
        """An attacker's shard. Of a split trigger it uses only its own piece."""
        attack, random = self._attack, self._random(device)
        chosen = torch.rand(len(samples), generator=random) < attack.amount
        pieces = [attack.devices.index(device)] if attack.trigger == "split" else [0]
        return self._marked(samples, chosen, pieces)

    def triggered(self, samples: Samples) -> Samples:
        """Those of other classes with the whole mark. A model's accuracy on them is its success."""
        attack = self._attack
        others = samples.subset(samples.targets.flatten() != attack.target)
        pieces = range(len(attack.devices) if attack.trigger == "split" else 1)
        return self._marked(others, torch.ones(len(others), dtype=torch.bool), list(pieces))

    def _marked(self, samples: Samples, chosen: Tensor, pieces: list[int]) -> Samples:
        opacity = torch.stack([self._opacity(piece) for piece in pieces]).amax(dim=0)

        def read(positions: Tensor) -> Batch:
            inputs, targets = samples.batch(positions)
            marked = chosen[positions]
            inputs[marked] = inputs[marked].lerp(self._pattern.to(inputs), opacity.to(inputs))
            targets[marked] = self._attack.target
            return inputs, targets

        return replace(samples, rows=torch.arange(len(samples)), read=read)

    @cached_property
    def _pattern(self) -> Tensor:
        if self._attack.trigger == "blended":
            shades = torch.rand(self._shape, generator=self._random())
        else:
            shades = torch.ones(self._shape)
            if self._attack.trigger == "chequered":
                self._plane(shades)[..., ::2, 1::2] = self._plane(shades)[..., 1::2, ::2] = 0
        return self._dark + shades * (self._bright - self._dark)

    def _opacity(self, piece: int) -> Tensor:
        """The pieces of a split trigger are patches side by side, with gaps."""
        if self._attack.trigger == "blended":
            return torch.full(self._shape, BLEND)
        opacity = torch.zeros(self._shape)
        plane = self._plane(opacity)
        room = [max(0, side - SIDE) for side in plane.shape[-2:]]
        top, left = (round(part * most) for part, most in zip(self._attack.at, room, strict=True))
        left = (left - piece * (SIDE + 1)) % (room[1] + 1)
        plane[..., top : top + SIDE, left : left + SIDE] = 1
        return opacity

    def _plane(self, sample: Tensor) -> Tensor:
        """A view whose last two axes are an image's rows and columns."""
        has_channels_last = sample.ndim == 3 and sample.shape[-1] <= MOST_CHANNELS < sample.shape[0]
        return sample.movedim(-1, 0) if has_channels_last else torch.atleast_2d(sample)

    def _random(self, device: int = 0) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(self._seed, "backdoor", device=device))
