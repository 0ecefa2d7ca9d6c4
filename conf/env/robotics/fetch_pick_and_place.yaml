# @package _global_
defaults:
  - /control: feedback
  - _self_

env:
  _target_: hydrarig.envs.robotics.RoboticsEnv
  task: FetchPickAndPlace-v4
  env_kwargs: {}
  episode_length: null
  action_repeat: 1
  hide: []

demonstrations: {episodes: 500, max_steps: 35}
