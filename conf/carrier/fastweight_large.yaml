defaults:
  - fastweight
  - _self_

model:
  grid: [32, 32, 32]
  candidates: 32768
  hidden: 32
  expansion: 64
  samples: 48
