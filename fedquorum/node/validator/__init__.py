"""A validator's duties: sealing, attesting, settling and voting."""
