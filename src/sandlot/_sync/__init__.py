# Generated from _async/__init__.py by scripts/generate. Do not edit.
"""The SDK, blocking."""
