# @package _global_
carrier:
  model: ???
  pretrain_steps: 300     # phase A
  pretrain_rate: 3e-3
  steps: 150              # phase B
  rate: 1e-3
  anneal: true            # in each phase, warm the rate up and lower it to zero
  mirror: false           # train on scenes reflected about the vertical (z) axis
  warm_start: null        # folder of an earlier carrier stage, with the same model
  keep_every: 0           # also keep the weights every so many steps
  cache_megabytes: 128    # decoded surveys kept in memory
  score_split: validation
  score_scenes: 32

schedule:
  stream: ${survey.stream}
  actions: []             # each held for a whole stream
  trajectories: []        # each a list of one action per stream frame
  deploy: null            # the action or trajectory for scoring and policies; null is the first

stages:
  carrier_pretrain:
    _target_: hydrarig.stages.carrier_pretrain.run
    needs: [data]
    files:
      warm_start: ${carrier.warm_start}
    params:
      model: ${carrier.model}
      settings: ${omit:carrier,model,warm_start,cache_megabytes,steps,rate,score_split,score_scenes}
      survey: ${survey}
      seed: ${seed}
    resources: {cache_megabytes: "${carrier.cache_megabytes}"}
  carrier_train:
    _target_: hydrarig.stages.carrier_train.run
    needs: [data, carrier_pretrain]
    params:
      model: ${carrier.model}
      settings: ${omit:carrier,model,warm_start,cache_megabytes,pretrain_steps,pretrain_rate,score_split,score_scenes}
      schedule: ${omit:schedule,deploy}
      survey: ${survey}
      seed: ${seed}
    resources: ${oc.select:stages.carrier.resources,null}
  carrier:
    _target_: hydrarig.stages.carrier.run
    needs: [data, carrier_train]
    params:
      model: ${carrier.model}
      settings: {score_split: "${carrier.score_split}", score_scenes: "${carrier.score_scenes}"}
      schedule: ${schedule}
      survey: ${survey}
    resources: {cache_megabytes: "${carrier.cache_megabytes}"}
  # All that a policy takes of it, so that other scores leave the policy as it is.
  carrier_model:
    _target_: hydrarig.stages.excerpt.run
    needs: [carrier]
    params: {names: [carrier.json, carrier.safetensors, no_frames.txt]}
