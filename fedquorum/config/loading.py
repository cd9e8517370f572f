"""Read a config from TOML and overrides, and write the resolved one back."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from msgspec import inspect

from fedquorum.config.limits import LARGEST_FILE, bounded, check_toml, key_parts, shortened
from fedquorum.config.settings import Config
from fedquorum.errors import InputError

Table = dict[str, Any]


def load_config(
    path: Path | None = None, overrides: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()
) -> Config:
    """Read `path`, if any, and apply overrides such as `{"data.name": "mnist"}` over it."""
    table = _anchor_paths(read_toml(path), path.parent) if path else {}
    return build_config(table, overrides)


def build_config(
    table: Table, overrides: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()
) -> Config:
    """Validate a table of settings with overrides applied; relative paths start here."""
    table = overridden(table, overrides)
    sources = table.get("data", {}).get("paths")
    if "nodes" not in table and sources and isinstance(sources, list):
        table["nodes"] = len(sources)
    try:
        return msgspec.convert(_anchor_paths(table, Path.cwd()), Config, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(_explain(error, table)) from None


def overridden(table: Table, overrides: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> Table:
    """The settings that were typed, spelled as the schema does. Their values are not validated."""
    table = _normalise_table(table, SCHEMA, "")
    for key, value in dict(overrides).items():
        for part in reversed(key_parts(key)):
            value = {part: value}
        _merge(table, _normalise_table(value, SCHEMA, ""))
    return table


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy of `config` with dotted keys replaced."""
    return build_config(to_table(config), overrides)


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`. Lists and tables are TOML; anything else needs no quotes."""
    key, separator, value = (part.strip() for part in text.partition("="))
    if not (key and separator and value):
        raise InputError(f"--set takes KEY=VALUE, not {shortened(text)!r}")
    if value.startswith(("[", "{", '"', "'")):
        return key, _parse_toml(f"value = {value}", f"--set {shortened(key)}")["value"]
    return key, value


def read_toml(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise InputError(f"{path} is larger than the limit of {LARGEST_FILE} bytes")
        return _parse_toml(content.decode("utf-8-sig"), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def to_table(config: Config) -> Table:
    """The config as plain values. TOML has no null, so unset values are left out."""

    def prune(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: prune(item) for key, item in value.items() if item is not None}
        return [prune(item) for item in value] if isinstance(value, list | tuple) else value

    table: Table = prune(msgspec.to_builtins(config))
    return table


def flat(table: Table) -> Table:
    """The settings by their dotted keys."""
    result: Table = {}
    for key, value in table.items():
        nested = isinstance(value, dict)
        result |= (
            {f"{key}.{name}": item for name, item in value.items()} if nested else {key: value}
        )
    return result


def to_toml(config: Config) -> str:
    return tomli_w.dumps(to_table(config))


def to_public_toml(config: Config) -> str:
    """Of each path only the last part, as folders' names can be those of people and projects."""
    table = to_table(config)
    for section, key in _paths_in(table):
        if isinstance(value := section[key], list):
            section[key] = [f"{place}/{Path(each).name}" for place, each in enumerate(value)]
        else:
            section[key] = f"{key}/{Path(value).name}" if key == "test_path" else Path(value).name
    return tomli_w.dumps(table)


def _parse_toml(text: str, source: str) -> Table:
    check_toml(text, source)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source} is not valid TOML: {error}") from None


def alternatives(kind: inspect.Type) -> Iterator[inspect.Type]:
    """The plain types that a setting may have, without descriptions and unions."""
    if isinstance(kind, inspect.Metadata):
        yield from alternatives(kind.type)
    elif isinstance(kind, inspect.UnionType):
        for member in kind.types:
            yield from alternatives(member)
    else:
        yield kind


def _normalise(value: Any, kind: inspect.Type, key: str) -> Any:
    """Spell keys and choices as the schema does, and refuse those that it lacks."""
    options = list(alternatives(kind))
    if not isinstance(kind, inspect.StructType):
        value = bounded(value, key)
    for option in options:
        if isinstance(option, inspect.StructType):
            if not isinstance(value, dict):
                raise InputError(
                    f"{key} is a table of settings, such as {key}.{option.fields[0].name}"
                )
            return _normalise_table(value, option, f"{key}.")
        if isinstance(option, inspect.VarTupleType) and isinstance(value, list):
            return [_normalise(item, option.item_type, key) for item in value]
        if isinstance(option, inspect.LiteralType) and isinstance(value, str):
            choice = value.strip().lower().replace("_", "-")
            if choice in option.values:
                return choice
            if not any(isinstance(other, inspect.FloatType | inspect.IntType) for other in options):
                choices = ", ".join(map(str, option.values))
                raise InputError(f"{key} cannot be {shortened(repr(value))}; choose from {choices}")
    return value


def _normalise_table(table: Table, kind: inspect.StructType, prefix: str) -> Table:
    fields = {field.name: field.type for field in kind.fields}
    result: Table = {}
    for typed, value in table.items():
        name = typed.strip().lower().replace("-", "_")
        if name not in fields:
            suggestion = _suggest(shortened(name), prefix, fields)
            raise InputError(f"unknown setting {prefix}{shortened(typed)}; {suggestion}")
        if name in result:
            raise InputError(f"{prefix}{name} is set twice")
        result[name] = _normalise(value, fields[name], prefix + name)
    return result


def _suggest(name: str, prefix: str, fields: Iterable[str]) -> str:
    elsewhere = [key for key, _ in settings() if key.rpartition(".")[2] == name]
    close = elsewhere or [prefix + match for match in difflib.get_close_matches(name, fields)]
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(fields)}"


def settings(
    section: inspect.StructType | None = None, prefix: str = ""
) -> Iterator[tuple[str, inspect.Field]]:
    """Every setting, by its dotted key."""
    for field in (section or SCHEMA).fields:
        kind = field.type.item_type if isinstance(field.type, inspect.VarTupleType) else field.type
        if isinstance(kind, inspect.StructType):
            yield from settings(kind, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def _merge(table: Table, changes: Table) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _merge(table[key], value)
        else:
            table[key] = value


def _anchor_paths(table: Table, folder: Path) -> Table:
    """Make paths absolute, so that the saved config means the same from any folder."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(item) for item in value]
        if not isinstance(value, str):
            return value
        # Unlike pathlib's, these raise nothing for an unknown user or a loop of links.
        return os.path.realpath(folder / os.path.expanduser(value))  # noqa: PTH111

    table = _normalise_table(table, SCHEMA, "")
    for section, key in _paths_in(table):
        section[key] = anchor(section[key])
    return table


def _paths_in(table: Table) -> Iterator[tuple[Table, str]]:
    attacks = table["attacks"] if isinstance(table.get("attacks"), list) else ()
    for section in (each for each in (table, *table.values(), *attacks) if isinstance(each, dict)):
        for key in section:
            if key in ("task", "file") or key.endswith(("path", "paths")):
                yield section, key


def _explain(error: msgspec.ValidationError, table: Table) -> str:
    problem, _, place = str(error).partition(" - at `$.")
    if not place:
        return problem
    key = place.rstrip("`")
    value: Any = table
    for part in re.findall(r"\w+", key):
        value = value[int(part) if part.isdigit() else part]
    if isinstance(value, dict):
        return f"{key}: {problem}"
    problem = problem[0].lower() + problem[1:].replace("`", "")
    return f"{key} cannot be {shortened(repr(value))}: {problem}"


def _schema() -> inspect.StructType:
    schema = inspect.type_info(Config)
    assert isinstance(schema, inspect.StructType)
    return schema


SCHEMA = _schema()
