"""A folder of images for each class, perhaps under train, val and test."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import median_low

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fedquorum.config.data import Data
from fedquorum.errors import InputError
from fedquorum.learning.data.labels import grouped
from fedquorum.learning.data.scaling import WHITE, fetch_pixels, fit_scaling
from fedquorum.learning.data.sheet import TEXT
from fedquorum.learning.data.source import (
    LARGEST_SOURCE,
    PARTS,
    Part,
    Source,
    fold_name,
    fold_value,
    origins_of,
    read_pieces,
)
from fedquorum.learning.description import Inputs
from fedquorum.learning.partition import Rows

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# HEIC cannot be read. It is listed so that a phone's photos are refused, and not passed over.
SUFFIXES = "jpg jpeg jfif png bmp gif tif tiff webp ppm pgm pbm avif heic heif".split()  # noqa: SIM905
CLUTTER = (".", "__", "@eaDir")
LARGEST_OWN_SIDE = 64
IMAGES_THAT_SET_THE_SIDE = 200
MOST_PIXELS = 80_000_000
DEEPEST_FOLDER = 32

Listing = list[tuple[str, Path]]
"""Each image's label and file."""


def read_image_folders(data: Data, only_device: int | None) -> Source:
    pieces = read_pieces(data, only_device, _list_parts)
    labels, files = zip(*(entry for _, listing in pieces for entry in listing), strict=True)
    pixels = cache(lambda side: read_images(files, side))

    def describe(rows: Rows) -> Inputs:
        side = data.image_size or _own_side([files[row] for row in rows])
        return Inputs((3, side, side), fit_scaling(pixels(side), rows, WHITE), pixels=True)

    return Source(
        grouped(np.array(labels, TEXT), data, only_device),
        origins_of((role, len(listing)) for role, listing in pieces),
        describe,
        lambda inputs: fetch_pixels(pixels(inputs.shape[-1]), inputs),
    )


def read_images(files: Sequence[Path], side: int) -> NDArray[np.uint8]:
    """The images upright, in RGB and resized, as bytes of shape (images, 3, side, side)."""
    if len(files) * 3 * side * side > LARGEST_SOURCE:
        raise InputError(
            f"{len(files)} images of {side} x {side} pass the limit of {LARGEST_SOURCE} bytes; "
            "lower data.image_size"
        )
    pixels = np.empty((len(files), 3, side, side), np.uint8)
    for index, file in enumerate(files):
        with _opened(file) as image:
            # A photo is decoded at a fraction of its size, which is many times faster.
            image.draft(None, (4 * side, 4 * side))
            ImageOps.exif_transpose(image, in_place=True)
            resized = _as_rgb(image).resize((side, side), Image.Resampling.BILINEAR)
            pixels[index] = np.asarray(resized).transpose(2, 0, 1)
    return pixels


def list_new_images(path: Path) -> list[Path]:
    """The images in a folder and those under it, in the order of their names; or one image."""
    try:
        files = [path] if path.is_file() else list(_images(path))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if not files:
        raise InputError(f"{path} holds no image")
    return files


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no set range; use an npz file for them")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit values at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _own_side(files: Sequence[Path]) -> int:
    sides = []
    for file in files[:: 1 + len(files) // IMAGES_THAT_SET_THE_SIDE]:
        with _opened(file) as image:
            sides.append(min(image.size))
    return min(median_low(sides), LARGEST_OWN_SIDE)


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"it has more than the limit of {MOST_PIXELS} pixels")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {file}: {error}") from None


def _list_parts(root: Path) -> dict[Part, Listing]:
    try:
        folders = _folders(root)
        # Unpacking an archive often leaves one folder around everything.
        if len(folders) == 1 and any(map(_part_of, _folders(folders[0]))):
            folders = _folders(folders[0])
        parts: dict[Part, Listing] = {}
        if "training" not in map(_part_of, folders):
            parts["training"] = _list_classes(folders)
        else:
            for folder in folders:
                if part := _part_of(folder):
                    parts.setdefault(part, []).extend(_list_classes(_folders(folder)))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if not parts["training"]:
        raise InputError(f"{root} needs a folder of images for each class, but has none")
    return {part: listing for part, listing in parts.items() if listing}


def _part_of(folder: Path) -> Part | None:
    return PARTS.get(fold_name(folder.name))


def _list_classes(folders: list[Path]) -> Listing:
    return [(fold_value(folder.name), file) for folder in folders for file in _images(folder)]


def _entries(folder: Path) -> list[Path]:
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith(CLUTTER))
    return sorted(entries, key=lambda entry: (fold_name(entry.name), entry.name))


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _images(folder: Path, depth: int = 0) -> Iterator[Path]:
    if depth > DEEPEST_FOLDER:
        raise InputError(f"{folder} is nested deeper than the limit of {DEEPEST_FOLDER}")
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _images(entry, depth + 1)
        elif entry.suffix[1:].lower() in SUFFIXES:
            yield entry
