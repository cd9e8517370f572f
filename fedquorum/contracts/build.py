"""Compile the contracts: `python -m fedquorum.contracts.build`. It needs the `dev` extra."""

import json
from pathlib import Path

from vyper import compile_code  # type: ignore[import-untyped, unused-ignore]

SOURCES = sorted(Path(__file__).parent.glob("*.vy"))


def artefact(source: Path) -> str:
    # The metadata hashes the source, so with it a changed comment would change the chain.
    compiled = compile_code(
        source.read_text(encoding="utf-8"),
        output_formats=["abi", "bytecode"],
        no_bytecode_metadata=True,
    )
    return json.dumps(compiled, indent=1) + "\n"


if __name__ == "__main__":
    for source in SOURCES:
        source.with_suffix(".json").write_text(artefact(source), encoding="utf-8")
