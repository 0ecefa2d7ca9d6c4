# @package _global_
defaults:
  - /tokens: none
  - _self_

policy:
  model:
    _target_: hydrarig.policy.regression.Regression
    blocks: 3
