# @package _global_
defaults:
  - override /hydra/sweeper: optuna
target: fit
x: 0.0
kind: sound
shape: {width: 4}
stages:
  prepare: {_target_: bowl.prepare}
  fit:
    _target_: bowl.fit
    needs: [prepare]
    params: {x: "${x}", kind: "${kind}", shape: "${shape}"}
hydra:
  sweeper: {objective: fit/loss, direction: minimize, n_trials: 6, startup_trials: 3}
