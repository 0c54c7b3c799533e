"""The host side of a run: compiling, chunks, checkpoints, logs and plots."""

NAME_OPTION = "_name"  # in a configuration, an environment's own option `name`
INHERITED = "_inherited"  # lists the settings of an experiment, which an override may make idle
