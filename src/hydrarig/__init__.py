"""A Hydra experiment launcher for embodied learning."""
