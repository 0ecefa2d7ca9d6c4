# @package _global_
# A benchmark of four tasks that each take minutes.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: mujoco/pendulum,dmc/cartpole_swingup,dmc/reacher_easy,robotics/fetch_reach
