# @package _global_
defaults:
  - _self_
  - override /policy: planner

env:
  _target_: hydrarig.envs.tabletop.reach.Reach
  episode_length: null
  action_repeat: 1
  hide: []

demonstrations:
  episodes: 400
  score_episodes: 200

codec:
  task_tolerance: 0.005
  horizon: 8
  vocab_size: 256

policy:
  steps: 600
  goal: [0, 1, 2] # the tool's position
  goal_scenes: 32
