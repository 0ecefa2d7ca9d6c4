# @package _global_
defaults:
  - _self_
  - /env: null

data:
  _target_: hydrarig.packs.importers.robomimic.Robomimic
  path: ???  # the HDF5 file
  actions: actions  # names or patterns within a demo
  states: null  # names or patterns under obs/; null: all that are not images
  mask: null  # import only the demos under mask/<name>
  hold_out_every: 5  # these episodes (or groups) go to validation and test in turn
  train_episodes: null  # keep only the first so many of the train split
  fps: null  # null: the environment's control_freq, or else 20
  video: false  # true for every camera, or a list of names
  image_size: 96  # the longer side; null keeps the size
  flip: false  # for pictures stored upside down

stages:
  data:
    _target_: hydrarig.stages.import_data.run
    files: {source: "${data.path}"}
    params: {importer: "${omit:data,path}"}
