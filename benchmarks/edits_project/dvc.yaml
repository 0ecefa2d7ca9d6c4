# Each stage declares the source files that it imports and the data file, as hydrarig's does.
stages:
  prepare:
    cmd: python -m lab.steps prepare > prepare.txt
    deps: [lab/steps.py, table.csv]
    outs: [prepare.txt]
  train:
    cmd: python -m lab.steps train > train.txt
    deps: [lab/steps.py, lab/utils.py, prepare.txt]
    params: [rate, steps]
    outs: [train.txt]
  figure:
    cmd: python -m lab.steps figure > figure.txt
    deps: [lab/steps.py, lab/utils.py, train.txt]
    outs: [figure.txt]
