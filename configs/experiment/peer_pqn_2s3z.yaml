# @package _global_
# The work of JaxMARL's QLearning/pqn_vdn_rnn.py with pqn_vdn_rnn_smax.yaml.
# It normalises by batch and replays 4 old rows; this normalises by layer and reads 1 extra row.
steps: 10_000_000
profile: narrow
env:
  name: smax/2s3z
algo:
  name: pqn_vdn
  torso: gru
  hidden_size: 512
  layers: 2
  layer_norm: true
  dueling: false
  precision: auto  # what JAX, and so JaxMARL, uses on this backend
  num_envs: 128
  rollout_steps: 128
  epochs: 4
  minibatches: 16
  gamma: 0.99
  reward_scale: 10.0
  td_lambda: 0.85
  epsilon_end: 0.01
  epsilon_decay: 0.1
  optimizer: radam
  lr: 2.5e-4
  lr_decay: 1.0
  adam_eps: 1e-8
  max_grad_norm: 1.0
