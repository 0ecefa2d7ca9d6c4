# @package _global_
defaults:
  - _self_
  - /env: tabletop/reach

data:
  episodes: 600
  image_size: 48
  seed: 0 # picks the scenes; the training `seed` does not, so that seeds share one pack
  noise: 0.0 # the largest deviation added to executed actions, as a share of half their range
  max_steps: null # cuts each recording short
  score_episodes: 20 # on which the demonstrator and a random policy are scored

stages:
  data:
    _target_: hydrarig.stages.record.run
    params:
      env: ${env}
      settings: ${data}
      survey: ${survey}
