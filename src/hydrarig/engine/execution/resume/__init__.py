"""Checkpoints of whatever a loop carries from one step to the next."""
