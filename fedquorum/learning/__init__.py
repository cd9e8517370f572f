"""The PyTorch side: tasks, data, local training and the measuring of updates."""
