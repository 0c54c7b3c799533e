"""The machine, its files, and a user's code."""
