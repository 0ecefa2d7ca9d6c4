# @package _global_
carrier:
  model: null
stages:
  carrier_pretrain: null
  carrier: null
