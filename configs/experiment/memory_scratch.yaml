# @package _global_
# A memory agent that needs no download: a small random model, and a reader without a model.
steps: 280
env:
  name: text/memory
algo:
  name: memory_grpo
  model: scratch/64x2
  reader_model: lookup
  lora_rank: 0
  precision: float32
  instructions: false
  shown_latest: 0
  shown_related: 1
  prompts: 16
  max_new_tokens: 32
  microbatch_tokens: 256
  warm_steps: 200
  warm_lr: 3e-3
  lr: 1e-3
