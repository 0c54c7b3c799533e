# @package _global_
# IPPO in the range of settings that de Witt et al. (2020) use on StarCraft.
# A GRU stands for their stack of frames, and values are not clipped.
steps: 10_000_000
profile: narrow
algo:
  name: ippo
  torso: gru
  hidden_size: 128
  num_envs: 8
  rollout_steps: 128
  epochs: 4
  minibatches: 1
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  value_weight: 1.0
  entropy_weight: 0.005
  normalise_values: false
  lr: 5e-4
  lr_decay: 0.0
  max_grad_norm: 0.5
