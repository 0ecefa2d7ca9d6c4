# @package codec.profile
_target_: hydrarig.codec.stock.end_effector
order: 2
overflow: refuse
