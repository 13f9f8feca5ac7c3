"""The CPU kernels of one level. They need NumPy and Numba."""
