from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from causal_sc._nodags import logdet
from causal_sc._nodags.flow import LIPSCHITZ, Flow
from causal_sc._nodags.model import Model
from causal_sc._nodags.states import draw_cells
from causal_sc._nodags.train import start_flow
from causal_sc._runtime import torch_stream


def random_flow(seed, device, size=6, gain=1.0):
    rng = np.random.default_rng(seed)
    parents = (np.arange(size)[:, None] + [1, 2, size - 1]) % size
    shapes = [(size, 3), (size, 3), (size, 3, 4), (size, 4), (size, 4), size, size, size]
    parts = [torch.tensor(gain * rng.normal(size=shape), dtype=torch.float32, device=device) for shape in shapes]
    return Flow(torch.tensor(parents, device=device), *parts)


def linear_model(weights, **changes):
    zeros = np.zeros(len(weights))
    model = Model(
        hard=False, centre=zeros, scale=zeros + 1, baseline=zeros, weights=sparse.csr_matrix(weights),
        intrinsic=zeros + 0.3, measurement=zeros + 0.2, loadings=np.linspace(-0.5, 0.5, len(weights))[None],
        push=zeros - 1, offset=zeros + 0.25, escape=zeros + 0.25, spread=zeros + 0.5, flow={},
    )  # fmt: skip
    return replace(model, **changes)


def as_flow(model, device):
    odds = torch.tensor(np.where(model.weights.toarray() != 0, 9.0, -9.0), dtype=torch.float32, device=device)
    return start_flow(model, odds, 0 * odds, torch_stream(np.random.default_rng(0), device))


def normal(rng, device, *shape):
    return torch.tensor(rng.normal(size=shape), dtype=torch.float32, device=device)


def jacobians(flow, x, mask):
    whole = torch.autograd.functional.jacobian(lambda at: flow(at, mask)[0].sum(0), x)
    return whole.permute(1, 0, 2)  # cells x outputs x inputs


def test_exact_log_determinant_matches_an_autograd_jacobian(device):
    flow, x = random_flow(0, device), normal(np.random.default_rng(0), device, 7, 6)
    mask = flow.likely_mask()
    expected = np.linalg.slogdet(np.eye(6) - jacobians(flow, x, mask).cpu().numpy())[1]
    np.testing.assert_allclose(logdet.exact(flow(x, mask, 7)[1], flow.parents).cpu(), expected, atol=1e-5)


def test_series_is_unbiased_where_truncation_is_not(device):
    rng = np.random.default_rng(0)
    parents = torch.tensor([[1], [0]], device=device)
    slopes = torch.tensor([[0.75], [0.7]], device=device).expand(64, 2, 1)
    stream = torch_stream(rng, device)
    draws = np.array([float(logdet.series(slopes, parents, rng, stream).mean()) for _ in range(1500)])
    truth, error = np.log(1 - 0.75 * 0.7), draws.std() / np.sqrt(len(draws))
    assert abs(draws.mean() - truth) < 3 * error
    assert abs(-0.75 * 0.7 - truth) > 10 * error


def test_series_matches_an_autograd_jacobian(device):
    rng, flow = np.random.default_rng(1), random_flow(1, device)
    x, mask, stream = normal(rng, device, 1, 6), torch.ones_like(flow.logits), torch_stream(rng, device)
    slopes = (8 * flow(x, mask, 1)[1]).expand(2000, -1, -1)
    expected = np.linalg.slogdet(np.eye(6) - 8 * jacobians(flow, x, mask)[0].cpu().numpy())[1]
    draws = np.array([float(logdet.series(slopes, flow.parents, rng, stream).mean()) for _ in range(100)])
    assert abs(expected) > 0.02
    assert abs(draws.mean() - expected) < 4 * draws.std() / 10


@pytest.mark.parametrize("seed", range(5))
def test_flow_contracts_and_settles_under_any_mask(seed, device):
    rng, flow = np.random.default_rng(seed), random_flow(seed, device, gain=2.0)
    mask, x = (normal(rng, device, 6, 3) > -0.5).float(), 3 * normal(rng, device, 20, 6)
    scale = flow.log_preconditioner.exp()
    assert (jacobians(flow, x, mask).abs() @ scale / scale).max() <= LIPSCHITZ + 1e-4
    free = torch.tensor([True, True, False, True, True, True], device=device)
    settled = flow.solve(x, free, mask)
    torch.testing.assert_close(settled, free * flow(settled, mask)[0] + x, atol=2e-3, rtol=1e-3)
    torch.testing.assert_close(settled[:, 2], x[:, 2])


def test_masks_are_binary_with_the_learned_probability_and_pass_gradients(device):
    flow = random_flow(0, device)
    flow.logits.requires_grad_()
    stream = torch_stream(np.random.default_rng(0), device)
    masks = torch.stack([flow.draw_mask(stream) for _ in range(2000)])
    torch.testing.assert_close(masks, masks.round())
    torch.testing.assert_close(masks.mean(0), flow.logits.sigmoid(), atol=0.04, rtol=0)
    assert (torch.autograd.grad(masks.sum(), flow.logits)[0] > 0).all()


def test_preconditioner_holds_an_acyclic_network_that_does_not_contract(device):
    weights = np.diag([3.0, -2.5, 2.0], 1)
    flow, x = as_flow(linear_model(weights), device), normal(np.random.default_rng(0), device, 5, 4)
    np.testing.assert_allclose(flow(x, flow.likely_mask())[0].cpu(), x.cpu().numpy() @ weights, atol=1e-5)


@pytest.mark.parametrize("hard", [False, True])
def test_linear_shifts_are_the_fixed_point_and_the_mean_of_samples(hard, weights, hits, device):
    model = linear_model(weights, hard=hard, **({"offset": np.zeros(5), "escape": np.zeros(5)} if hard else {}))
    settled = np.zeros(hits.shape)
    for _ in range(200):
        settled = np.where(hits, -1, settled @ weights) if hard else settled @ weights - hits
    expected = settled + hits * model.offset
    np.testing.assert_allclose(model.shifts(hits), expected, atol=1e-8)
    np.testing.assert_allclose(
        model.sample(hits[-1], 20_000, None, np.random.default_rng(0)).mean(0), expected[-1], atol=0.04
    )
    neural = replace(model, flow=as_flow(model, device).to_arrays())
    np.testing.assert_allclose(neural.shifts(hits), expected, atol=0.01)


def test_samples_have_the_models_covariance(weights):
    model = linear_model(weights)
    cells = model.sample(np.zeros(5, bool), 30_000, None, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(cells.T), model.covariance, atol=0.03)


def test_posterior_states_leave_the_intrinsic_noise(weights, device):
    model, rng, hit = linear_model(weights, escape=np.zeros(5)), np.random.default_rng(0), np.eye(5, dtype=bool)[1]
    x = model.sample(hit, 30_000, None, rng)
    cells = draw_cells(model, x, np.tile(hit, (len(x), 1)), np.ones(len(x)), rng, device)
    noise = cells.state.cpu().numpy() @ (np.eye(5) - weights) - cells.inputs.cpu().numpy()
    np.testing.assert_allclose(noise.T @ noise / len(x), np.diag(model.intrinsic), atol=0.015)
