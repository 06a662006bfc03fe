"""Isolated Linux sandboxes for AI agents, on hardware you own."""

__version__ = "0.1.0"
