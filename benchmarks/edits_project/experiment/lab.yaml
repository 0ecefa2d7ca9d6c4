# @package _global_
defaults:
  - /params@lab

target: figure
stages:
  prepare: {_target_: lab.stages.prepare, files: {table: table.csv}}
  train: {_target_: lab.stages.train, needs: [prepare], params: "${lab}"}
  figure: {_target_: lab.stages.figure, needs: [train]}
