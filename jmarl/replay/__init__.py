"""Replay buffers as pure functions over pytrees."""
