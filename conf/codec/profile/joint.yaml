# @package codec.profile
_target_: hydrarig.codec.stock.joint
order: 1
overflow: refuse
joints: 7
