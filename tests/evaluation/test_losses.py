import numpy as np

from hf_han.evaluation.losses import is_significantly_worse


def test_loss_increase_must_exceed_its_standard_error():
    best_losses = np.full(50, 0.5)
    assert is_significantly_worse(best_losses + np.resize([0.05, 0.15], 50), best_losses)
    assert not is_significantly_worse(best_losses + np.resize([-0.3, 0.32], 50), best_losses)
