"""What stages log: curves, and copies for other tools."""
