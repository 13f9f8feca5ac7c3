"""Data types and utilities that need NumPy at most."""
