"""The kernels that are written in Python. They run in any template that has Python 3.8 or later."""
