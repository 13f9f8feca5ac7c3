"""Train a calibrated model from labelled texts. `train.train_model` is the entry point; `options` imports no NumPy."""
