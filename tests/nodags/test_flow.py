import numpy as np
import pytest
import torch

from causal_sc._nodags import logdet
from causal_sc._nodags.flow import LIPSCHITZ, Flow
from causal_sc._runtime import torch_stream


def random_flow(seed, device, size=6, gain=1.0):
    rng = np.random.default_rng(seed)
    parents = (np.arange(size)[:, None] + [1, 2, size - 1]) % size
    shapes = [(size, 3), (size, 3), (size, 3, 4), (size, 4), (size, 4), size, size, size]
    parts = [torch.tensor(gain * rng.normal(size=shape), dtype=torch.float32, device=device) for shape in shapes]
    return Flow(torch.tensor(parents, device=device), *parts, n_switches=2 * (seed % 2 == 0))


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
    settled, mask = flow.solve(x, free, x), flow.likely_mask()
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
