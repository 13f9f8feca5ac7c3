"""Text to `Ragged` batches of word ids, without transformers."""
