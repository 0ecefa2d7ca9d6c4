# @package _global_
# It has no expert: +experiment=pusht imports human demonstrations.
defaults:
  - _self_
  - override /carrier: none # there is nothing to survey

env:
  _target_: hydrarig.envs.pusht.PushT
  episode_length: null
  action_repeat: 1
  hide: []

codec: {horizon: 16, vocab_size: 512}
policy:
  horizon: 10 # without a codec
  execute: 6
  keypoints: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17] # the block's corners
