"""A run's times, quality and scores: as figures, as charts, and as one page."""
