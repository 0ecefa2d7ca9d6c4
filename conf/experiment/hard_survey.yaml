# @package _global_
# Noisy depth with dropouts, over a third of query pixels unseen, and furniture that moves.
defaults:
  - override /env: rooms

target: carrier
data:
  episodes: 2000
  image_size: 48
carrier:
  model: {voxels: 16384, width: 32, samples: 64}
  pretrain_steps: 300
  pretrain_rate: 2e-3
  steps: 4500
  rate: 2e-3
  mirror: true
  score_split: test # tune with carrier.score_split=validation
  score_scenes: 200
