# @package _global_
defaults:
  - _self_
  - /env: null

data:
  _target_: hydrarig.packs.importers.npz.Npz
  path: ???  # a file or a folder of them, with actions [N, D], episode_ends and fps
  actions: null  # array names or patterns; null: actions
  states: null  # null: states or observations, if there are any
  group_by: null  # an array with one value an episode
  hold_out_every: 5  # these episodes (or groups) go to validation and test in turn
  train_episodes: null  # keep only the first so many of the train split
  fps: null  # null: the array fps
  video: false  # true for every uint8 [N, H, W, 3] array, or a list of names
  image_size: 96  # the longer side; null keeps the size
  flip: false  # for pictures stored upside down

stages:
  data:
    _target_: hydrarig.stages.import_data.run
    files: {source: "${data.path}"}
    params: {importer: "${omit:data,path}"}
