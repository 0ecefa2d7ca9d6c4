"""The token policy and its rollouts."""
