# @package _global_
target: score
text: plain
offset: 0
stages:
  prepare: {_target_: lab.prepare, params: {text: "${text}"}}
  train: {_target_: lab.train, needs: [prepare], params: {seed: "${seed}"}, untracked: [slow]}
  score: {_target_: lab.score, needs: [train], params: {offset: "${offset}"}}
  dawdle: {_target_: lab.dawdle}
  wander: {_target_: lab.wander, params: {offset: "${offset}"}}
