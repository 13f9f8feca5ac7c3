"""Implementations of a level for the torch model."""
