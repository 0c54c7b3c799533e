# @package _global_
# The work of JaxMARL's QLearning/vdn_rnn.py with ql_rnn_mpe.yaml.
steps: 10_000_000
profile: narrow
env:
  name: mpe/spread
  max_steps: 26  # JaxMARL's limit of 25 runs 26 steps
algo:
  name: vdn
  torso: gru
  hidden_size: 64
  layers: 1
  layer_norm: false
  dueling: false
  precision: auto  # what JAX, and so JaxMARL, uses on this backend
  num_envs: 8
  rollout_steps: 26
  sequence_length: 26
  replay_steps: 130_000  # 5,000 episodes
  batch_size: 32
  updates: 1
  warmup_steps: 10_000
  gamma: 0.9
  reward_scale: 1.0
  td_lambda: 0.0
  tau: 1.0
  target_period: 200
  epsilon_end: 0.05
  epsilon_decay: 0.1
  optimizer: radam
  lr: 0.005
  lr_decay: 1.0
  adam_eps: 1e-8
  max_grad_norm: 25.0
