# @package codec.profile
_target_: hydrarig.codec.stock.joint
order: 2
overflow: refuse
joints: 7
