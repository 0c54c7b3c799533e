# @package _global_
# IQL with the settings of PyMARL, the code of the QMIX paper.
# It plays 8 environments at once, not 1, and replays sequences of up to 50 steps, not episodes.
steps: 2_000_000
profile: narrow
algo:
  name: iql
  torso: gru
  layers: 1
  hidden_size: 64
  previous_action: true
  dueling: false
  double_q: true
  num_envs: 8
  rollout_steps: null
  updates: 8  # one for each sequence that is played
  batch_size: 32
  replay_steps: 250_000  # 5,000 sequences of 50 steps
  gamma: 0.99
  td_lambda: 0.0
  tau: 1.0
  target_period: 200
  epsilon_end: 0.05
  epsilon_decay: 0.025  # 50,000 steps
  optimizer: rmsprop
  lr: 5e-4
  lr_decay: 0.0
