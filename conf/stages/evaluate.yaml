# @package _global_
evaluate:
  episodes: 200
  seed: 0 # picks the scenes, none of which any recording uses; tune on another
  batch_size: 25 # simulators that run in lockstep
  films: 4 # episodes in rollout.gif
  chunks: 2048 # the most held-out chunks to score, for data without a simulator

stages:
  evaluate:
    _target_: hydrarig.stages.evaluate.run
    needs: [data, {codec: {stage: codec_model}}, {carrier: {stage: carrier_model}}, policy]
    params:
      model: ${policy.model}
      settings: ${evaluate}
      replanning:
        execute: ${policy.execute}
      load_codec: ${codec.load}
      carrier: ${carrier.model}
      env: ${env}
      survey: ${survey}
