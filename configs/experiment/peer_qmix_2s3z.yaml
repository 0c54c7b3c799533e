# @package _global_
# The work of JaxMARL's QLearning/qmix_rnn.py with ql_rnn_smax.yaml.
steps: 10_000_000
profile: narrow
env:
  name: smax/2s3z
algo:
  name: qmix
  torso: gru
  hidden_size: 512
  layers: 1
  layer_norm: false
  dueling: false
  precision: auto  # what JAX, and so JaxMARL, uses on this backend
  mixer_size: 64
  hyper_size: 256
  mixer_gain: 0.001
  mixer_skip: false
  num_envs: 16
  rollout_steps: 128
  sequence_length: 128
  replay_steps: 640_000  # 5,000 sequences
  batch_size: 32
  updates: 8
  warmup_steps: 10_000
  gamma: 0.99
  reward_scale: 10.0
  td_lambda: 0.0
  tau: 1.0
  target_period: 80  # 10 iterations
  epsilon_end: 0.05
  epsilon_decay: 0.1
  optimizer: radam
  lr: 5e-5
  lr_decay: 0.0
  adam_eps: 1e-8
  max_grad_norm: 10.0
