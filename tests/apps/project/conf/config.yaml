defaults:
  - model: linear
  - options: plain
  - _self_

lr: 1
act: score
doubled: ${double:${lr}}
out: ${hydra:runtime.output_dir}
stamp: run-${now:%H%M%S%f}
root: ${oc.env:APP_ROOT}
token: ${oc.env:APP_TOKEN,none}
device: the app's own
required: ???

hydra:
  sweep:
    dir: multirun/${now:%H%M%S%f}
  job:
    env_set: {APP_SET: "in ${hydra:job.name}"}
  callbacks:
    witness: {_target_: __main__.Witness}
