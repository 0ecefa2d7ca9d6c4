# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.dmc.DmcEnv
  domain: reacher
  task: easy
  env_kwargs: {}
  episode_length: null
  action_repeat: 4
  hide: []

agent:
  steps: 10000
  random_steps: 2000
  max_steps: 30
  sac: {gamma: 0.95}
demonstrations: {episodes: 500, max_steps: 30}
