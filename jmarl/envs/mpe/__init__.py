"""The multi-particle environments, written for batches."""

from jmarl.envs.mpe.reference import Reference
from jmarl.envs.mpe.speaker_listener import SpeakerListener
from jmarl.envs.mpe.spread import Spread
from jmarl.envs.mpe.tag import Tag
from jmarl.envs.mpe.world import ParticleEnv, World

__all__ = ["ParticleEnv", "Reference", "SpeakerListener", "Spread", "Tag", "World"]
