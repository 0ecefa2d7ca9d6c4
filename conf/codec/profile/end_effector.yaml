# @package codec.profile
_target_: hydrarig.codec.stock.end_effector
order: 1
overflow: refuse
