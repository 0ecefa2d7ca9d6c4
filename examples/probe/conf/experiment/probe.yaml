# @package _global_
target: probe
lr: 0.05
stages:
  probe:
    _target_: my_lab.probe.train
    files: {table: table.csv}
    params:
      model: {_target_: my_lab.models.Perceptron, width: 16}
      lr: ${lr}
      steps: 300
      seed: ${seed}
