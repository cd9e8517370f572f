"""Reading a run: history, verification by replay, the report and the explorer."""
