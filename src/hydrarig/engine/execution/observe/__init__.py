"""Notices what a running stage uses without having declared it."""
