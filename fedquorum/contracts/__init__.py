"""Vyper sources, their compiled artefacts and typed bindings."""
