# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.dmc.DmcEnv
  domain: cartpole
  task: balance
  env_kwargs: {}
  episode_length: null
  action_repeat: 8
  hide: []

agent:
  steps: 6000
  evaluate_every: 1000
  evaluation_episodes: 3
  sac: {gamma: 0.98}
demonstrations: {episodes: 100}
