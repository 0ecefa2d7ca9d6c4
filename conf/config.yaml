defaults:
  - _self_
  - stages:
      - agent
      - codec
      - carrier
      - policy
      - evaluate
      - sft
  - codec: ordered
  - policy: autoregressive
  - carrier: voxel
  - schedule: all
  # Last, because it brings in `env`, whose tasks adjust the settings above.
  - data: record

target: evaluate
seed: 0
survey: {warmup: 4, stream: 8, queries: 4}
env: null
use: {}  # use.<stage>=KEY takes a stage from an earlier result

# None of these is part of a key.
store: outputs
dry_run: false
output: table  # or json
workers: null  # as many as the cores allow
threads: null  # each stage's resources.cpus, or 1
device: cpu
checkpoint_seconds: 30
fail_fast: false
tensorboard: false
rig:
  force: []  # stages to compute again
  accept: []  # stages whose stored result may differ in code or libraries
  debug: false  # one stage at a time, on the terminal
  tracker: null  # mlflow or wandb

hydra:
  run: {dir: "${store}/hydra"}
  sweep: {dir: "${store}/hydra/${now:%Y%m%d-%H%M%S-%f}"}
