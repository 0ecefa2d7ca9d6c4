# @package _global_
# For actions that are torques or velocities. A long chunk would run them blind, so chunks are
# short and the policy plans again at every step. Demonstrations are disturbed to show recoveries.
defaults:
  - _self_
  - override /policy: planner

demonstrations: {episodes: 200, image_size: 32, noise: 0.4, score_episodes: 50}
codec: {horizon: 2, vocab_size: 256, order: 0, task_tolerance: 0.04}
carrier: {pretrain_steps: 60, steps: 30}
policy: {relative: false, execute: 1, steps: 2000}
evaluate: {episodes: 50}
