"""Dockerfiles, with the meaning that BuildKit gives them."""
