# @package _global_
defaults:
  - _self_
  - /codec/profile: null

codec:
  scheme: ordered           # set by the `codec` group
  vocab_size: 4096
  horizon: null             # steps in a chunk; null is one second
  # The largest error allowed. Set one of the first two; with neither, the task's own applies,
  # and without that, 0.5% of each column's range, or for `ordered` what the data suggests.
  tolerance: null           # action units: one number, or one for each column
  relative_tolerance: null  # a share of each column's range
  task_tolerance: null      # action units; set by `env` options
  profile: null             # rotations and limits; what it leaves open is derived from the data
  arms: 1
  order: null               # 0, 1 or 2; null chooses for each column
  lookahead: null           # frames that a token may span; null is 8, or 32 for search
  beam: null                # search only; null chooses by width
  spatial_size: null
  repack: false
  depth: null               # ordered only: levels of codes; null chooses from the data
  bins: null                # codes in a level of ordered (64); bins of uniform and bspline (256)
  control_points: null      # bspline only; null is one for every three steps, and at least four
  scale: null               # fast only; null rounds with an RMS error of half the tolerance
  fit_actions: 300000
  max_cell_bytes: 536870912
  plots: true
  fit: {_target_: hydrarig.codec.fit_codec}
  load: {_target_: hydrarig.codec.load_codec}

stages:
  codec_fit:
    _target_: hydrarig.stages.codec_fit.run
    needs: [data]
    params:
      settings: ${omit:codec,fit,load,plots}
      fit: ${codec.fit}
    resources: ${oc.select:stages.codec.resources,null}
  codec:
    _target_: hydrarig.stages.codec.run
    needs: [data, codec_fit]
    params:
      settings: ${omit:codec,fit,load,plots}
      fit: ${codec.fit}
      load: ${codec.load}
      plots: ${codec.plots}
  # All that a policy takes of it, so that other scores and plots leave the policy as it is.
  codec_model:
    _target_: hydrarig.stages.excerpt.run
    needs: [codec]
    params: {names: [codec]}
