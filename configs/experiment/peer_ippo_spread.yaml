# @package _global_
# The work of JaxMARL's IPPO/ippo_ff_mpe.py with ippo_ff_mpe.yaml.
steps: 10_000_000
profile: narrow
env:
  name: mpe/spread
  max_steps: 26  # JaxMARL's limit of 25 runs 26 steps
algo:
  name: ippo
  torso: mlp
  hidden_size: 64
  layers: 2
  activation: tanh
  layer_norm: false
  agent_id: false
  precision: auto  # what JAX, and so JaxMARL, uses on this backend
  num_envs: 16
  rollout_steps: 128
  bootstrap_timeouts: false
  epochs: 4
  minibatches: 4
  gamma: 0.99
  gae_lambda: 0.95
  entropy_weight: 0.01
  lr: 2.5e-4
  lr_decay: 1.0
  max_grad_norm: 0.5
