"""Carries guests' traffic out, under their policies. `gateway` is where it begins."""
