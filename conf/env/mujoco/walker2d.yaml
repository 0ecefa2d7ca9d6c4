# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.gym.GymEnv
  task: Walker2d-v5
  env_kwargs: {}
  episode_length: null
  action_repeat: 1
  hide: []

agent:
  steps: 200000
  random_steps: 5000
  evaluate_every: 10000
  sac: {hidden: [256, 256], batch: 256, lr: 1e-3, tau: 0.01}
demonstrations: {max_steps: 400, noise: 0.2}
