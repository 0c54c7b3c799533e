# @package _global_
# The work of JaxMARL's QLearning/qmix_rnn.py with ql_rnn_mpe.yaml.
# The mixer has its sizes, but the sum and tanh of the defaults: the plain one often stalls here.
defaults:
  - peer_vdn_spread
  - _self_

algo:
  name: qmix
  mixer_size: 32
  hyper_size: 128
  mixer_gain: 0.001
