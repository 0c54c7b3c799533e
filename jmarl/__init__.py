"""Multi-agent reinforcement learning in JAX."""
