"""Carries requests and connections from outside to a sandbox's ports."""
