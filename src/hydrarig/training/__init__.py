"""What every trainer shares: the optimiser, learning-rate schedules and batch order."""
