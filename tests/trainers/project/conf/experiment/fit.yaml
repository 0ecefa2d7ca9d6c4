# @package _global_
stages:
  lightning: {_target_: with_lightning.run, untracked: [fate*]}
  transformers: {_target_: with_transformers.run, untracked: [fate*]}
  accelerate: {_target_: with_accelerate.run, untracked: [fate*]}
