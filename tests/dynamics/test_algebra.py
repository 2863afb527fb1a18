import numpy as np
import torch

from causal_sc._dynamics.prune import _wald
from causal_sc._dynamics.start import sides


def tensor(values, device):
    return torch.tensor(np.asarray(values), dtype=torch.float32, device=device)


def test_a_group_explains_what_dropping_it_from_the_regression_loses(device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 6)) + rng.normal(size=(300, 1))
    y = x @ rng.normal(0, 0.3, 6) + rng.normal(size=300)
    x, y = x / np.sqrt((x**2).mean(0)), y / np.sqrt((y**2).mean())

    def loss(columns):
        return np.linalg.lstsq(x[:, columns], y)[1][0]

    active = torch.tensor([[True, True, False]], device=device)
    found = _wald(tensor(x.T @ x / 300, device)[None], tensor(y @ x / 300, device).view(1, 3, 2), active)
    expected = [loss([2, 3]) / loss([0, 1, 2, 3]) - 1, loss([0, 1]) / loss([0, 1, 2, 3]) - 1, 0]
    np.testing.assert_allclose(found[0].cpu(), expected, atol=1e-3)


def test_the_start_separates_every_pair_and_puts_clear_effects_here(device):
    energy = np.zeros((9, 9))
    energy[0, 1] = 9  # one-way
    energy[2, 3], energy[3, 2] = 5, 5.1  # as good as symmetric
    energy[np.ix_([4, 5], [6, 7, 8])], energy[np.ix_([6, 7, 8], [4, 5])] = 3, 2
    here = sides(tensor(energy, device)).tolist()
    assert here[:2] == [False, True]
    assert here[2] != here[3]
    assert here[4:] == [False, False, True, True, True]
