# @package _global_
# A benchmark of every tabletop task.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: tabletop/pick,tabletop/reach
