"""Runs that learn from datasets, and collecting those."""
