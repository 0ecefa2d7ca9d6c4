# @package _global_
defaults:
  - _self_
  - override /codec/profile: wrist
  - override /policy: planner

env:
  _target_: hydrarig.envs.tabletop.pick.Pick
  episode_length: null
  action_repeat: 1
  hide: []

demonstrations:
  episodes: 600
  score_episodes: 200

codec:
  task_tolerance: 0.003 # of the position; the gripper's two levels are exact
  horizon: 8
  vocab_size: 512

policy:
  steps: 2000
  goal: [0, 1, 2, 5] # the tool's position and yaw
  goal_scenes: 400
