# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.robotics.RoboticsEnv
  task: FetchPush-v4
  env_kwargs: {}
  episode_length: null
  action_repeat: 1
  hide: []

agent:
  steps: 200000
  evaluate_every: 10000
  sac: {hidden: [256, 256], batch: 256, lr: 1e-3, tau: 0.01, gamma: 0.95, n_step: 1}
demonstrations: {episodes: 1000}
