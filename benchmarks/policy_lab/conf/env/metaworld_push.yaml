# @package _global_
env:
  _target_: benchmarks.policy_lab.metaworld_push.Push
