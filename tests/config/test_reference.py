"""The manual's tables say what the code does."""

import json
from pathlib import Path

from msgspec import NODEFAULT, inspect

from fedquorum.config.attacks import DEFAULT_STRENGTHS
from fedquorum.config.loading import alternatives, settings
from fedquorum.sim.scenarios import SCENARIOS

DOCS = Path(__file__).parents[2] / "docs"


def rows_of(page):
    return [line for line in (DOCS / page).read_text().splitlines() if line.startswith("| `")]


def row_for(key, field):
    meaning = field.type.extra_json_schema["description"]
    if field.default is NODEFAULT:
        return f"| `{key}` | required | {meaning} |"
    for kind in alternatives(field.type):
        if isinstance(kind, inspect.LiteralType) and len(kind.values) > 1:
            meaning += " One of " + ", ".join(f"`{value}`" for value in kind.values) + "."
    default = "" if field.default in (None, ()) else f"`{json.dumps(field.default)}` "
    return f"| `{key}` | {default}| {meaning} |"


def test_the_config_reference_has_every_setting_and_no_other():
    assert rows_of("config.md") == [row_for(key, field) for key, field in settings()]


def test_the_manual_lists_every_scenario_and_default_strength():
    rows = rows_of("compare.md")
    for name, scenario in SCENARIOS.items():
        assert f"| `{name}` | {scenario.description} |" in rows
    for kind, strength in DEFAULT_STRENGTHS.items():
        assert any(
            row.startswith(f"| `{kind}` ") and row.endswith(f"| {strength:g} |") for row in rows
        )
