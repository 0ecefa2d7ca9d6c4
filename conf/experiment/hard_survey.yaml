# @package _global_
# Noisy depth with dropouts, a third of query pixels unseen, and furniture that moves.
defaults:
  - override /env: rooms

target: carrier
data:
  episodes: 2000
  image_size: 48
carrier:
  score_split: test # tune with carrier.score_split=validation
  score_scenes: 200
