# @package _global_
defaults:
  - _self_
  - /env: null

data:
  _target_: hydrarig.packs.importers.frame_folder.FrameFolder
  path: ???  # the folder of frame-NNNNNN.* files, or a folder of such folders
  intrinsics: null  # [fx, fy, cx, cy]; null: from *intrinsics*.txt
  layout: ${survey}
  stride: 1  # take every n-th frame
  image_size: 128  # the longer side; null keeps the size
  depth_scale: 0.001  # metres per stored depth unit
  pose_scale: null  # metres per pose unit; null: 1, checked against the depth
  hold_out_every: 5  # these episodes (or groups) go to validation and test in turn

stages:
  data:
    _target_: hydrarig.stages.import_data.run
    files: {source: "${data.path}"}
    params: {importer: "${omit:data,path}"}
