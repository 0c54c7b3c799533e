"""Untrusted Python, run by a CPython compiled to WebAssembly, in worker processes."""

from jmarl.llm.sandbox.pool import Outcome, Sandbox

__all__ = ["Outcome", "Sandbox"]
