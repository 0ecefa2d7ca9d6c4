"""On the PYTHONPATH of the processes that a stage starts."""
