# @package _global_
# The work of JaxMARL's QLearning/qmix_rnn.py with ql_rnn_mpe.yaml.
defaults:
  - peer_vdn_spread
  - _self_

algo:
  name: qmix
  mixer_size: 32
  hyper_size: 128
  mixer_gain: 0.001
  mixer_skip: false
  mixer_activation: elu
