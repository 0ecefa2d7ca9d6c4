"""The entrypoint and the verbs."""
