# @package _global_
sft:
  pack: null         # an Observation Program pack; null builds the example below
  pack_sha256: null  # refuse a pack with any other digest
  strict: false      # also refuse labels and proofs with gaps
  model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  revision: 9cda5c165b28c68a52e9bb542d2b89f0f6963709
  model_path: null   # a local model's folder, used instead of model and revision
  dtype: float32
  processor: {}      # options of the model's processor
  steps: 24
  batch_size: 4
  accumulate: 1
  learning_rate: 1e-3
  rank: 8
  alpha: 16
  example: {train: 12, validation: 6, test: 6, image_size: 256, seed: 0}

stages:
  sft_example:
    _target_: hydrarig.stages.sft_example.run
    params: {settings: "${sft.example}"}
  sft:
    _target_: hydrarig.stages.sft.run
    needs: ["${unless:sft.pack,sft_example}"]
    files: {pack: "${sft.pack}", model: "${sft.model_path}"}
    params: {settings: "${omit:sft,pack,model_path,example}", seed: "${seed}"}
