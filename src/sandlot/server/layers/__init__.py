"""Layers: EROFS images that hold the guest's own ids, and overlayfs's marks for deletions.

They are written and read here as plain files. So no name from an archive is ever made on the
host, and the kernel mounts no image that came from outside.
"""
