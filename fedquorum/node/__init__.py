"""One member's duties in a round."""
