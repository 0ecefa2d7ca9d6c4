# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_

env:
  _target_: hydrarig.envs.gym.GymEnv
  task: InvertedPendulum-v5
  env_kwargs: {}
  episode_length: null
  action_repeat: 1
  hide: []

agent:
  steps: 10000
  evaluate_every: 1000
  evaluation_episodes: 3
# Whole episodes: the cart drifts for hundreds of steps, to places that a short recording lacks.
demonstrations: {episodes: 40, noise: 0.15, score_episodes: 10}
