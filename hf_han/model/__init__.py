"""The torch model and its tokenizer, as transformers classes."""

# Importing transformers registers this package's classes, so it must not happen while one of their modules loads.
import transformers  # noqa: F401
