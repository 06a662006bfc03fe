"""Sandboxes: their lives, and the commands and files in them."""
