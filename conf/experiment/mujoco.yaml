# @package _global_
# A benchmark of every mujoco task.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: mujoco/half_cheetah,mujoco/hopper,mujoco/inverted_pendulum,mujoco/pendulum,mujoco/walker2d
