import numpy as np
import pytest
import torch
from scipy import sparse

from causal_sc import _operator
from causal_sc._runtime import Adam
from causal_sc._stats import regression


def test_adam_takes_the_steps_of_torch_optim():
    def loss(a, b):
        return (a.sin() * b.sum()).square().sum() + b.cosh().sum()

    ours, theirs = ([torch.nn.Parameter(torch.linspace(0.5, 2, size)) for size in (3, 2)] for _ in range(2))
    step = Adam(ours, [0.1, 0.02], half_life=10)
    reference = torch.optim.Adam([{"params": [p]} for p in theirs], betas=(0.8, 0.98))
    for count in range(1, 20):
        step(loss(*ours))
        for group, rate in zip(reference.param_groups, [0.1, 0.02], strict=True):
            group["lr"] = rate * 0.5 ** (count / 10)
        reference.zero_grad()
        loss(*theirs).backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("rows", [slice(None), slice(7, 41)])
def test_a_sparse_product_in_blocks_is_the_whole_product(rows, device, monkeypatch):
    monkeypatch.setattr(_operator, "block_values", lambda _: 60)
    rng = np.random.default_rng(0)
    matrix, x = sparse.csr_array(rng.normal(size=(50, 20)) * (rng.random((50, 20)) < 0.2)), rng.normal(size=(20, 2, 3))
    found = _operator.Operator(matrix, device)(torch.tensor(x, dtype=torch.float32, device=device), rows)
    np.testing.assert_allclose(found.cpu(), np.tensordot(matrix.toarray(), x, 1)[rows], atol=1e-5)


def test_column_products_and_bases_in_blocks_are_the_whole_ones(device, monkeypatch):
    monkeypatch.setattr(regression, "batch_values", lambda _: 20)
    monkeypatch.setattr(regression, "block_values", lambda _: 20)
    x, y = np.random.default_rng(0).normal(size=(2, 33, 3))
    there = [torch.tensor(part, dtype=torch.float32, device=device) for part in (x, y)]
    np.testing.assert_allclose(regression.column_dot(*there).cpu(), (x * y).sum(0), atol=1e-5)
    basis = regression.orthonormal(there[0]).cpu().numpy()
    np.testing.assert_allclose(basis @ basis.T, x @ np.linalg.pinv(x), atol=1e-5)
