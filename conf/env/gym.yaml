# @package _global_
# Your own Gymnasium env. Add carrier=voxel if it runs on MuJoCo.
defaults:
  - /control: feedback
  - /demonstrator: learned
  - _self_
  - override /carrier: none # there is nothing to survey

env:
  _target_: hydrarig.envs.gym.GymEnv
  task: ??? # an id, "module:id", or a mapping with a _target_
  env_kwargs: {}
  episode_length: null
  action_repeat: 1
  hide: []
