"""Serve a model over the network. The argument parser imports this module, so it imports nothing."""

DEFAULT_MAX_BODY_BYTES = 10_000_000
