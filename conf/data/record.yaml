# @package _global_
defaults:
  - _self_
  - /env: tabletop/reach

# Built-in `env` options give their values under `demonstrations`, which imported data ignores.
data:
  episodes: ${oc.select:demonstrations.episodes,600}
  image_size: ${oc.select:demonstrations.image_size,48}
  seed: 0 # picks the scenes; the training `seed` does not, so that seeds share one pack
  # The largest deviation added to executed actions, as a share of half their range.
  noise: ${oc.select:demonstrations.noise,0.0}
  max_steps: ${oc.select:demonstrations.max_steps,null} # cuts each recording short
  # On which the demonstrator and a random policy are scored.
  score_episodes: ${oc.select:demonstrations.score_episodes,20}
  video: false # also record the env's `images` at every step

codec: {horizon: 8} # a simulator's second can be hundreds of steps

stages:
  data:
    _target_: hydrarig.stages.record.run
    needs: ${oc.select:demonstrations.needs,null}
    params:
      env: ${env}
      settings: ${data}
      survey: ${survey}
      learner: ${oc.select:demonstrations.learner,null}
  policy:
    params: {env: null} # it made the data, so there is nothing to check
