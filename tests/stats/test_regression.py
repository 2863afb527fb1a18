import numpy as np
import torch
from scipy import sparse

from causal_sc._operator import Operator
from causal_sc._stats.regression import batch_residualize, leading_axes, orthonormal, residualize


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
    np.testing.assert_allclose(residualize(tensor(x, device), basis).cpu(), expected, atol=1e-4)


def test_leading_axes_match_a_full_decomposition(device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 60)) + rng.normal(size=(400, 60))
    expected_values, expected_vectors = np.linalg.eigh(x.T @ x / 400)
    values, vectors = leading_axes(tensor(x.T @ x / 400, device), 3)
    np.testing.assert_allclose(values.cpu(), expected_values[:-4:-1], rtol=1e-3)
    np.testing.assert_allclose(np.abs(vectors.cpu().numpy().T @ expected_vectors[:, :-4:-1]), np.eye(3), atol=1e-2)


def test_an_average_over_a_run_of_rows_matches_the_dense_one(device):
    rng = np.random.default_rng(0)
    links, x = rng.random((30, 30)) < 0.2, rng.normal(size=(30, 3))
    links[12] = False
    found = Operator(sparse.csr_array(links), device, average=True)(tensor(x, device), slice(10, 20))
    np.testing.assert_allclose(found.cpu(), (links @ x / np.maximum(links.sum(1), 1)[:, None])[10:20], atol=1e-5)


def test_a_batch_of_regressions_matches_least_squares_with_an_empty_covariate(device):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3, 4, 200)) * [[1], [100], [0.01], [0]], rng.normal(size=(3, 2, 200))
    expected = [b - (a.T @ np.linalg.lstsq(a.T, b.T)[0]).T for a, b in zip(x, y, strict=True)]
    np.testing.assert_allclose(batch_residualize(tensor(y, device), tensor(x, device)).cpu(), expected, atol=1e-3)
