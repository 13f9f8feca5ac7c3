"""Models whose logits the network learns to reproduce. They exist only during training."""
