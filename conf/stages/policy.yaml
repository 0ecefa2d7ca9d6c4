# @package _global_
policy:
  model: ???
  steps: 4000
  batch_size: 256
  learning_rate: 2.0e-3
  width: 256
  horizon: null # steps in a chunk, for policies without a codec
  relative: null # whether actions count from the last one; null finds it from the data
  jitter: 0.04 # knocks position targets aside in training, by this share of their deviation
  stop_early: true # on the validation split, if there is one
  bfloat16: null # in training; null where the hardware has it
  backbone: null # a pretrained vision model's hub name or folder; null trains a small network
  keypoints: [] # state entries that are the x, y of points on one object, whose frame is then used
  goal: [] # state entries whose final values the scene foretells, starting with a world x, y, z
  goal_scenes: 64 # that the goal finder learns from
  check_columns: true # of imported data, against the env
  execute: null # actions run before the next chunk; null is 4 for position targets, or else 1

stages:
  policy:
    _target_: hydrarig.stages.policy.run
    needs: [data, {codec: {stage: codec_model}}, {carrier: {stage: carrier_model}}]
    params:
      model: ${policy.model}
      settings: ${omit:policy,model,execute,check_columns}
      load_codec: ${codec.load}
      carrier: ${carrier.model}
      seed: ${seed}
      env: ${env}
      check_columns: ${policy.check_columns}
