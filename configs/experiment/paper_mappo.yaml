# @package _global_
# MAPPO with the defaults of its authors' code, marlbenchmark/on-policy.
# The GRU learns through whole rollouts, where theirs is cut every 10 steps.
steps: 10_000_000
profile: narrow
algo:
  name: mappo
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
  value_clip: 0.2
  huber_delta: 10.0
  value_weight: 1.0
  entropy_weight: 0.01
  normalise_values: true
  lr: 5e-4
  lr_decay: 0.0
  max_grad_norm: 10.0
