# @package _global_
defaults:
  - _self_
  - /env: null

data:
  path: ???  # a sealed episode pack
  digest: null  # refuse a pack with any other manifest_sha256
  purpose: training

stages:
  data:
    _target_: hydrarig.stages.adopt_pack.run
    files: {source: "${data.path}"}
    params: {digest: "${data.digest}", purpose: "${data.purpose}"}
