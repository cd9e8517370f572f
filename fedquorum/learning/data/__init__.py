"""Readers of the built-in data sets and of users' files."""
