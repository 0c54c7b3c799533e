# Every default stands in a settings dataclass; an experiment and the overrides go on top.
defaults:
  - _self_
  - experiment: null

hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    dir: runs/multirun-${now:%Y%m%d-%H%M%S}
