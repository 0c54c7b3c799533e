# @package _global_
# The work of JaxMARL's MAPPO/mappo_rnn_smax.py with mappo_homogenous_rnn_smax.yaml.
# Its critic repeats the state for every agent; this one reads it once.
steps: 10_000_000
profile: narrow
env:
  name: smax/2s3z
algo:
  name: mappo
  torso: gru
  critic_torso: gru
  hidden_size: 128
  critic_size: 128
  layers: 1
  head_layers: 1
  layer_norm: false
  agent_id: false
  precision: auto  # what JAX, and so JaxMARL, uses on this backend
  num_envs: 128
  rollout_steps: 128
  bootstrap_timeouts: false
  epochs: 4
  minibatches: 4
  gamma: 0.99
  gae_lambda: 0.95
  entropy_weight: 0.0
  lr: 0.002
  lr_decay: 1.0
  max_grad_norm: 0.25
