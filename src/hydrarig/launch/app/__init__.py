"""The launcher plugin: each job of an unchanged Hydra app, as a stage named `main`."""
