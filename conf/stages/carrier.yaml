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
      settings: ${omit:carrier,model,warm_start,steps,rate,score_split,score_scenes}
      survey: ${survey}
      seed: ${seed}
  carrier:
    _target_: hydrarig.stages.carrier.run
    needs: [data, carrier_pretrain]
    params:
      model: ${carrier.model}
      settings: ${omit:carrier,model,warm_start,pretrain_steps,pretrain_rate}
      schedule: ${schedule}
      survey: ${survey}
      seed: ${seed}
