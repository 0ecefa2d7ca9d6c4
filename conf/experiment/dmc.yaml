# @package _global_
# A benchmark of every dmc task.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: dmc/ball_in_cup_catch,dmc/cartpole_balance,dmc/cartpole_swingup,dmc/cheetah_run,dmc/finger_spin,dmc/reacher_easy,dmc/walker_walk
