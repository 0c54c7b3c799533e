"""One runnable file per algorithm."""
