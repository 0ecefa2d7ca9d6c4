"""Results, attempts and run records on disk."""
