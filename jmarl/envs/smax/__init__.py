"""SMAX: StarCraft-like battles against a scripted enemy."""

from jmarl.envs.smax.env import Smax
from jmarl.envs.smax.maps import MAPS, Scenario

__all__ = ["MAPS", "Scenario", "Smax"]
