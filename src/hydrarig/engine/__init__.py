"""Graph, keys, store, Context and workers. Imports no torch and no domain package."""
