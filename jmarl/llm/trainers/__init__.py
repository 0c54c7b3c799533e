"""The host loops that turn samples into updates."""
