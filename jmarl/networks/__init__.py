"""Flax modules: torsos, mixers and critics."""
