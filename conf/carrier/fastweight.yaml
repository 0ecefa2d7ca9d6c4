model:
  _target_: hydrarig.carrier.fastweight.FastWeightCarrier
  grid: [8, 8, 8]           # z, y, x
  low: [-6.0, -4.0, 0.05]   # x, y, z in the first camera's coordinates
  high: [6.0, 4.0, 12.05]
  candidates: 128
  feature_width: 8
  hidden: 8
  expansion: 16
  samples: 16
  write_rate: 0.01
  write_limit: 0.05
pretrain_steps: 1000
pretrain_rate: 1e-3
steps: 600
rate: 3e-4
anneal: false
