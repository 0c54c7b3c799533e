"""Hydra groups: what differs from the defaults in the settings dataclasses."""
