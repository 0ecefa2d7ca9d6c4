"""Registers hydrarig's sweepers and launchers with Hydra."""
