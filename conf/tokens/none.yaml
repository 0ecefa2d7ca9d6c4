# @package _global_
# For a policy that writes actions itself: switches the codec's stages off.
policy:
  horizon: ${codec.horizon}
stages:
  codec_fit: null
  codec: null
  codec_model: null
  policy: {params: {load_codec: null}}
  evaluate: {params: {load_codec: null}}
