"""Offline data in and out. Everything here runs on the host."""
