# @package _global_
agent:
  steps: 20000
  random_steps: 500 # taken at random before learning starts
  max_steps: null # cuts training episodes short, so that more starts are seen
  updates_per_step: 1
  capacity: 1000000 # of the replay buffer, in steps
  hindsight: 0.8 # the share of samples given an achieved goal, in goal-conditioned tasks
  evaluate_every: 2000
  evaluation_episodes: 10
  sac:
    hidden: [64, 64]
    batch: 128
    lr: 3e-3
    gamma: 0.99
    tau: 0.02
    n_step: 3
    temperature: 0.1
  # `agent.learner`, if you add it, takes this one's place and inherits none of its arguments.
  default_learner:
    _target_: hydrarig.agents.sac.Sac
    settings: ${agent.sac}
  # As a demonstrator it follows `data.seed`, so that training seeds share one pack.
  seed: ${oc.select:agent.seed_as_target.${target},${oc.select:data.seed,0}}
  seed_as_target: {agent: "${seed}"}

stages:
  agent:
    _target_: hydrarig.stages.agent.run
    params:
      env: ${omit:env,hide}
      learner: ${oc.select:agent.learner,${agent.default_learner}}
      settings: ${omit:agent,sac,learner,default_learner,seed,seed_as_target}
      seed: ${agent.seed}
