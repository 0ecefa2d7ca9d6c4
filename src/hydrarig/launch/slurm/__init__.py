"""Stages as Slurm jobs: one job for each, in arrays joined by dependencies."""
