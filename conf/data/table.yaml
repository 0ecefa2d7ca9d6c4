# @package _global_
defaults:
  - _self_
  - /env: null

data:
  _target_: hydrarig.packs.importers.table.Table
  path: ???  # CSV, TSV or parquet with one row a step
  episode: null  # the episode column; null: episode, episode_index, demo, trajectory...
  actions: null  # column names or patterns; null: action*, or else every other numeric column
  states: null  # null: state* and obs*
  group_by: null  # a column with one value an episode
  decimal: null  # point or comma; null: as the numbers show
  hold_out_every: 5  # these episodes (or groups) go to validation and test in turn
  train_episodes: null  # keep only the first so many of the train split
  fps: null  # null: from a time column in seconds, or else 20

stages:
  data:
    _target_: hydrarig.stages.import_data.run
    files: {source: "${data.path}"}
    params: {importer: "${omit:data,path}"}
