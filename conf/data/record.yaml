# @package _global_
defaults:
  - _self_
  - /env: tabletop/reach
