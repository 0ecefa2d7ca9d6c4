# @package _global_
defaults:
  - /control: feedback
  - _self_

env:
  _target_: hydrarig.envs.robotics.RoboticsEnv
  task: PointMaze_UMaze-v3
  env_kwargs: {}
  episode_length: null
  action_repeat: 4
  hide: []

demonstrations: {episodes: 300, max_steps: 60}
