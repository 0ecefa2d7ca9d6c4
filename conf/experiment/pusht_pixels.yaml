# @package _global_
# Push-T from images and the pusher's own place.
defaults:
  - pusht
  - _self_

data: {video: true}
env: {hide: [environment_state]}
policy: {keypoints: [], batch_size: 64, steps: 14000}
