# @package _global_
defaults:
  - _self_
  - /env: null

data:
  _target_: hydrarig.packs.importers.lerobot.LeRobot
  path: ???  # the folder that holds meta/ and data/
  actions: null  # column names or patterns; null: action or actions
  states: null  # null: observation.state, if there is one
  group_by: null  # task, or a numeric column
  hold_out_every: 5  # these episodes (or groups) go to validation and test in turn
  train_episodes: null  # keep only the first so many of the train split
  fps: null  # null: as meta/info.json states
  video: false  # true for every camera, or a list of names
  image_size: 96  # the longer side; null keeps the size
  flip: false  # for pictures stored upside down

stages:
  data:
    _target_: hydrarig.stages.import_data.run
    files: {source: "${data.path}"}
    params: {importer: "${omit:data,path}"}
