# @package _global_
defaults:
  - peer_mappo_2s3z
  - _self_

env:
  name: smax/10m_vs_11m
