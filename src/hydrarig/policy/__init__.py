"""Imitation policies, their training and their rollouts. See docs/policy.md."""
