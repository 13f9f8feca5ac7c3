"""Metrics and calibration of a model's scores."""
