"""The action codec."""
