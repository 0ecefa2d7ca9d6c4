"""Actions to integer cells and back, within a tolerance."""
