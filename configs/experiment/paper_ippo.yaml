# @package _global_
# IPPO as the MAPPO paper runs it, with the defaults of marlbenchmark/on-policy.
# The GRU learns through whole rollouts, and the value loss is a plain square.
steps: 10_000_000
profile: narrow
algo:
  name: ippo
  torso: gru
  layers: 2
  hidden_size: 64
  layer_norm: true
  num_envs: 32
  rollout_steps: 50
  epochs: 15
  minibatches: 1
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  value_weight: 1.0
  entropy_weight: 0.01
  normalise_values: true
  lr: 5e-4
  lr_decay: 0.0
  max_grad_norm: 10.0
