# @package _global_
# Records demonstrations from the `agent` stage, for tasks without a scripted expert.
demonstrations:
  needs: [agent]
  learner: ${stages.agent.params.learner}
