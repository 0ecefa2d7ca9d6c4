# @package _global_
env:
  _target_: hydrarig.envs.tabletop.reach.Reach
  episode_length: null
  action_repeat: 1
  hide: []
