"""The initial state of a model: its vocabulary, embeddings and linear features."""
