# @package _global_
# A benchmark of every robotics task.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: robotics/fetch_pick_and_place,robotics/fetch_push,robotics/fetch_reach,robotics/point_maze
