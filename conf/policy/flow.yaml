# @package _global_
defaults:
  - /tokens: none
  - _self_

policy:
  model:
    _target_: hydrarig.policy.flow.Flow
    blocks: 3
    flow_steps: 8
    temperature: 0.5
  steps: 10000
