defaults:
  - _self_
  - stages:
      - agent
      - codec
      - carrier
      - policy
      - evaluate
      - sft
  - codec: set_bpe
  - carrier: voxel
  - schedule: all
  # Last, because it brings in `env`, whose tasks adjust the settings above.
  - data: record

target: evaluate
seed: 0
survey: {warmup: 4, stream: 8, queries: 4}
env: null
