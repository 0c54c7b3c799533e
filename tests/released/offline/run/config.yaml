format: 1
algo:
  name: bc
  window: 8
  sequence_width: 32
  step_width: 16
  attention_heads: 2
  state_tokens: 6
  conditioning: reward
  target_return: null
  torso: mlp
  hidden_size: 4
  layers: 1
  head_layers: 0
  activation: relu
  layer_norm: false
  encoder: auto
  share_parameters: true
  agent_id: true
  precision: float32
  default_steps: 10000
  gamma: 0.99
  optimizer: adam
  lr: 0.003
  lr_decay: 1.0
  adam_eps: 1.0e-05
  max_grad_norm: 10.0
  tau: 0.02
  target_period: 1
  batch_size: 2
  sequence_length: null
  previous_action: false
  reward_scale: null
  held_out: 0.3
  device_gib: null
env: {}
seed: 0
seeds: 1
steps: 20
eval_episodes: 512
evaluations: 0
log_points: 2
checkpoint_s: 300.0
devices_per_seed: 1
loggers: []
dataset:
- data.h5
unseen: []
contents:
- path: data.h5
  checksum: 85134097
  env: null
  env_options: {}
  env_version: null
  teams: null
  agents: 2
  obs_size: 3
  state_size: 4
  actions: discrete
  components:
  - 5
  rewards: 1
  longest: 6
  action_range:
  - 0.0
  - 4.0
  high_return: 2.886366558074952
versions:
  env: unknown
  jmarl: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  flax: 0.12.8
  optax: 0.2.9
  orbax-checkpoint: 0.12.13
  jaxmarl: 0.2.0
  numpy: 2.4.6
