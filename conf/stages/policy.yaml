# @package _global_
policy:
  model:
    _target_: hydrarig.policy.tokens.TokenPolicy
  steps: 1000 # of the planner; the token head gets a quarter as many, the goal finder a fifth
  batch_size: 256
  learning_rate: 5.0e-3
  width: 128
  relative: true # plan changes from the last action: for position targets, not for torques
  goal: [] # state entries whose final values the scene foretells, starting with a world x, y, z
  goal_scenes: 64 # that the goal finder learns from
  execute: 4 # actions of a chunk that run before the next is planned

stages:
  policy:
    _target_: hydrarig.stages.policy.run
    needs: [data, codec, carrier]
    params:
      model: ${policy.model}
      settings: ${omit:policy,model,execute}
      load_codec: ${codec.load}
      carrier: ${carrier.model}
      seed: ${seed}
