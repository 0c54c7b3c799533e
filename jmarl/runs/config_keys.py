"""Keys of a configuration that the command line writes and a run reads, beside users' own."""

NAME_OPTION = "_name"  # an environment's own option `name`
INHERITED = "_inherited"  # lists the settings of an experiment, which an override may make idle
