"""Prediction and explanation, without torch."""
