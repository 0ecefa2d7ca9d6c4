# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.dmc.DmcEnv
  domain: walker
  task: walk
  env_kwargs: {}
  episode_length: null
  action_repeat: 2
  hide: []

agent:
  steps: 100000
  random_steps: 2000
  evaluate_every: 10000
  sac: {hidden: [256, 256], batch: 256, lr: 1e-3, tau: 0.01}
demonstrations: {max_steps: 250}
