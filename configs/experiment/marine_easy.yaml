# @package _global_
# ODIS's marine-easy tasks, in SMAX. docs/offline.md shows how to collect the data.
dataset: [data/3m.h5, data/5m.h5, data/10m.h5]
unseen: [smax/4m, smax/6m, smax/7m, smax/8m, smax/9m, smax/11m, smax/12m]
steps: 4500
evaluations: 2
algo:
  name: qmix_cql
  hidden_size: 32
  batch_size: 8
