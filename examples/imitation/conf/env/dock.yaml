# @package _global_
defaults:
  - _self_
  - override /carrier: none # there is nothing to survey

env:
  _target_: my_robot.env.Dock
