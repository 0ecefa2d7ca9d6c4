# @package _global_
# Records demonstrations from the `agent` stage, for tasks without a scripted expert.
stages:
  data:
    needs: [agent]
    params:
      learner: ${stages.agent.params.learner}
