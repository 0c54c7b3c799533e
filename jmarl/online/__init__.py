"""Runs that learn in an environment, and the policies that they leave."""
