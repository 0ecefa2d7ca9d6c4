# @package _global_
policy:
  model:
    _target_: hydrarig.policy.autoregressive.Autoregressive
    layers: 2
    temperature: 0.3
  steps: 2000
  batch_size: 128
  learning_rate: 3.0e-3
  width: 128
