"""Hyperparameter search, with Optuna choosing the trials."""
