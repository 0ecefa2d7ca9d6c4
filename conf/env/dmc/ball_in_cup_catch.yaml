# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.dmc.DmcEnv
  domain: ball_in_cup
  task: catch
  env_kwargs: {}
  episode_length: null
  action_repeat: 4
  hide: []

agent:
  steps: 20000
  random_steps: 2000
  max_steps: 80
  sac: {gamma: 0.98}
demonstrations: {episodes: 400, max_steps: 80}
