"""Checkpoints in and out, the decoder, and its sampler."""
