# @package _global_
target: fourth
a: 0
b: 0
c: 0
stages:
  first: {_target_: near_empty.stage, params: {value: 0}}
  second: {_target_: near_empty.stage, needs: [first], params: {value: "${a}"}}
  third: {_target_: near_empty.stage, needs: [second], params: {value: "${b}"}}
  fourth: {_target_: near_empty.stage, needs: [third], params: {value: "${c}"}}
