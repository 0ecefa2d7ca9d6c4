# @package _global_
defaults:
  - /tokens: none # it needs no codec
  - _self_

policy:
  model: {_target_: my_robot.policy.Mlp, hidden: 64}
  steps: 1000
  learning_rate: 0.01
