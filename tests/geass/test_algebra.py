import numpy as np
import torch
from scipy import sparse

from causal_sc._geass.algebra import Operator, leading_axes, orthonormal, without
from causal_sc._geass.prune import _wald
from causal_sc._geass.start import sides


def tensor(values, device):
    return torch.tensor(np.asarray(values), dtype=torch.float32, device=device)


def test_an_operator_and_its_gradient_match_the_dense_product(device):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(30, 30)) * (rng.random((30, 30)) < 0.1)
    dense[[0, -1]] = 0
    x, upstream = rng.normal(size=(2, 30, 2, 3))
    given = tensor(x, device).requires_grad_()
    result = Operator(sparse.csr_array(dense), device)(given)
    result.backward(tensor(upstream, device))
    np.testing.assert_allclose(result.detach().cpu(), np.tensordot(dense, x, 1), atol=1e-5)
    np.testing.assert_allclose(given.grad.cpu(), np.tensordot(dense.T, upstream, 1), atol=1e-5)


def test_projection_matches_least_squares_on_a_singular_design(device):
    rng = np.random.default_rng(0)
    design, x = rng.normal(size=(100, 3)), rng.normal(size=(100, 5))
    design = np.column_stack([design, design[:, 0] - design[:, 1], np.zeros(100)])
    basis = orthonormal(tensor(design, device))
    assert basis.shape[1] == 3
    expected = x - design @ np.linalg.lstsq(design, x)[0]
    np.testing.assert_allclose(without(tensor(x, device), basis).cpu(), expected, atol=1e-4)


def test_leading_axes_match_a_full_decomposition(device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 60)) + rng.normal(size=(400, 60))
    expected_values, expected_vectors = np.linalg.eigh(x.T @ x / 400)
    values, vectors = leading_axes(tensor(x.T @ x / 400, device), 3)
    np.testing.assert_allclose(values.cpu(), expected_values[:-4:-1], rtol=1e-3)
    np.testing.assert_allclose(np.abs(vectors.cpu().numpy().T @ expected_vectors[:, :-4:-1]), np.eye(3), atol=1e-2)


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
