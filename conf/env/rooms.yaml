# @package _global_
env:
  _target_: hydrarig.envs.rooms.Rooms

target: carrier # there are no actions to learn
