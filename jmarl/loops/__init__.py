"""Pure loops: rollouts, evaluation, and the iterations that training repeats."""
