# @package _global_
carrier:
  model: null
stages:
  carrier_pretrain: null
  carrier_train: null
  carrier: null
  carrier_model: null
