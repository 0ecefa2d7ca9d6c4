# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.dmc.DmcEnv
  domain: finger
  task: spin
  env_kwargs: {}
  episode_length: null
  action_repeat: 2
  hide: []

agent:
  steps: 40000
  evaluate_every: 5000
  evaluation_episodes: 3
  sac: {gamma: 0.98}
demonstrations: {max_steps: 200}
