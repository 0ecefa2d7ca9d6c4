# @package _global_
defaults:
  - _self_
  - override /codec: set_bpe # its tokens must write cells

policy:
  model:
    _target_: hydrarig.policy.tokens.TokenPolicy
  steps: 1000 # of the plan; the token head gets a quarter as many
  learning_rate: 5.0e-3
  width: 128
  jitter: 0.0
  bfloat16: false
