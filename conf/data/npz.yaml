# @package _global_
defaults:
  - _self_
  - /env: null

data:
  _target_: hydrarig.packs.importers.npz.Npz
  path: ???  # holds actions [N, D], episode_ends and fps
  actions: null  # array names or patterns; null: actions
  states: null  # null: states or observations, if there are any
  group_by: null  # an array with one value an episode
  hold_out_every: 5  # these episodes (or groups) go to validation and test in turn
  fps: null  # null: the array fps

stages:
  data:
    _target_: hydrarig.stages.import_data.run
    files: {source: "${data.path}"}
    params: {importer: "${omit:data,path}"}
