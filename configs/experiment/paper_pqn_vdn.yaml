# @package _global_
# PQN-VDN with its authors' settings for SMAX, from JaxMARL.
# It normalises by layer, where they do by batch.
steps: 10_000_000
profile: narrow
algo:
  name: pqn_vdn
  torso: gru
  hidden_size: 512
  layers: 2
  layer_norm: true
  dueling: false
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
