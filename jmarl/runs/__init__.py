"""The host side of a run: compiling, chunks, checkpoints, logs and plots."""
