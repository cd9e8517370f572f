"""Fonts for names that Matplotlib's own cannot draw, such as Chinese and Japanese ones."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

USUAL = "DejaVu Sans"


def fonts_for(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The families to try in turn, and the names. One that none can draw gives way to its id."""

    def lacking(font: FT2Font, signs: set[str]) -> set[str]:
        return {sign for sign in signs if not font.get_char_index(ord(sign))}

    families = [USUAL]
    missing = lacking(font_manager.get_font(font_manager.findfont(USUAL)), set("".join(names)))
    # Matplotlib's list of fonts is from its first use, and lacks those installed since.
    for file in (
        sorted(font_manager.findSystemFonts(), key=lambda each: ("Regular" not in each, each))
        if missing
        else ()
    ):
        with suppress(RuntimeError, OSError, NotImplementedError):
            if (rest := lacking(font := font_manager.get_font(file), missing)) != missing:
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                missing = rest
    if missing:
        logging.getLogger("fedquorum").warning(
            "no font here has %s, so the plots number those members; "
            "install one, such as Noto Sans CJK",
            min(missing),
        )
    return families, [f"member {i}" if missing & {*name} else name for i, name in enumerate(names)]
