"""The code interpreter: contexts, their kernels, and the cells that run in them."""
