"""A stage's parameters: checked against its source, then built."""
