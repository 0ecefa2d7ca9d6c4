# @package _global_
defaults:
  - _self_
  - /env: null

data:
  _target_: hydrarig.packs.importers.minari.Minari
  path: ???  # the folder that holds data/metadata.json
  states: null  # observation names or patterns; null: all that are not images or text
  hold_out_every: 5  # these episodes (or groups) go to validation and test in turn
  train_episodes: null  # keep only the first so many of the train split
  fps: null  # null: 20, as Minari stores no rate
  video: false  # true for every camera, or a list of names
  image_size: 96  # the longer side; null keeps the size
  flip: false  # for pictures stored upside down

stages:
  data:
    _target_: hydrarig.stages.import_data.run
    files: {source: "${data.path}"}
    params: {importer: "${omit:data,path}"}
