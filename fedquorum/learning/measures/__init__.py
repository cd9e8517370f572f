"""What a validator measures of a round's updates."""
