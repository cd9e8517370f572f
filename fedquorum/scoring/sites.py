"""How a model does at the site where it does worst."""

from collections.abc import Mapping

HEADLINES = ("accuracy", "r2", "loss")
"""A model is judged by the first of these that its task has."""


def worst_site[Site](
    sites: Mapping[Site, Mapping[str, float | None]],
) -> tuple[Site, str, float] | None:
    """The site, the figure's name, and its value."""
    for name in HEADLINES:
        known = {
            site: value for site, each in sites.items() if (value := each.get(name)) is not None
        }
        if known:
            site = (max if name == "loss" else min)(known, key=known.__getitem__)
            return site, name, known[site]
    return None
