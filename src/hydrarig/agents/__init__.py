"""SAC and replay."""
