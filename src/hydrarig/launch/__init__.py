"""Sweepers and launchers."""
