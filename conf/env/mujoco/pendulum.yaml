# @package _global_
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_
  - override /carrier: none # there is nothing to survey

env:
  _target_: hydrarig.envs.gym.GymEnv
  task: Pendulum-v1
  env_kwargs: {}
  episode_length: null
  action_repeat: 1
  hide: []

agent:
  steps: 5000
  evaluate_every: 500
demonstrations: {episodes: 300, max_steps: 80}
codec: {task_tolerance: 0.08}
