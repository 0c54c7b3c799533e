# @package _global_
# MADDPG with the defaults of its authors' code, openai/maddpg.
# A team shares one critic, where the paper gives each agent its own.
steps: 1_500_000
profile: narrow
algo:
  name: maddpg
  layers: 2
  hidden_size: 64
  share_parameters: false
  num_envs: 4
  rollout_steps: 25
  updates: 1  # for every 100 steps
  sequence_length: 1
  batch_size: 1024
  replay_steps: 1_000_000
  warmup_steps: 25_600
  gamma: 0.95
  td_lambda: 0.0
  tau: 0.01
  epsilon_start: 0.0
  epsilon_end: 0.0
  lr: 1e-2
  actor_lr: 1e-2
  lr_decay: 0.0
  max_grad_norm: 0.5
