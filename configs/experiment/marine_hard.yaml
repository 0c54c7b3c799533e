# @package _global_
# ODIS's marine-hard tasks, in SMAX.
defaults:
  - marine_easy
  - _self_

dataset: [data/3m.h5, data/5m_vs_6m.h5, data/9m_vs_10m.h5]
unseen:
  - smax/4m
  - smax/5m
  - smax/10m
  - smax/12m
  - smax/7m_vs_8m
  - smax/8m_vs_9m
  - smax/10m_vs_11m
  - smax/10m_vs_12m
  - smax/13m_vs_15m
