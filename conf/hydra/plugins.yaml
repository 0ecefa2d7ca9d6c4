# @package _global_
# Not in config.yaml, whose overrides would silently beat those of a preset.
defaults:
  - override /hydra/sweeper: grid
  - override /hydra/launcher: local
