# @package _global_
# Push-T from keypoints. data.path is an npz of the demonstrations; docs/policy.md has its arrays.
defaults:
  - override /data: npz
  - override /env: pusht

data:
  hold_out_every: null # the simulator does the scoring
