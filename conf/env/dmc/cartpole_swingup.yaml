# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.dmc.DmcEnv
  domain: cartpole
  task: swingup
  env_kwargs: {}
  episode_length: null
  action_repeat: 8
  hide: []

agent:
  steps: 12000
  random_steps: 1500
  evaluate_every: 1000
  evaluation_episodes: 2
  sac: {gamma: 0.98, temperature: 2.0, n_step: 2}
demonstrations: {episodes: 80, score_episodes: 10}
evaluate: {episodes: 10} # starts hardly differ
