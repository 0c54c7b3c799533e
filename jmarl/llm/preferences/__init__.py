"""Learning from pairs of joint responses."""
