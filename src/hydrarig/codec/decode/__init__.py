"""Tokens to actions: the grammar, streams, and constrained generation."""
