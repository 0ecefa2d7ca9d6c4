# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_
  - override /carrier: none # there is nothing to survey

env:
  _target_: hydrarig.envs.dummy.DummyEnv
  episode_length: null
  action_repeat: 1
  hide: []

agent:
  steps: 2000
  evaluate_every: 500
  sac: {gamma: 0.9}
demonstrations: {episodes: 30}
