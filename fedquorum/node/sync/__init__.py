"""Keeping in step with the other members: heartbeats, and fetching what was missed."""
