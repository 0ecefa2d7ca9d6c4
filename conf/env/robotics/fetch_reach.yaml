# @package _global_
defaults:
  - /control: feedback
  - _self_

env:
  _target_: hydrarig.envs.robotics.RoboticsEnv
  task: FetchReach-v4
  env_kwargs: {}
  episode_length: null
  action_repeat: 1
  hide: []

demonstrations: {episodes: 200, max_steps: 15}
