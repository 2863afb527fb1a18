"""The public tools on a pretend accelerator, which catches missing kernels and mixed devices without a GPU.

Every tensor really lives on the CPU. Those that would be on the accelerator carry a mark on their storage.
"""

import re
from functools import cache
from importlib.resources import files

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import causal_sc as csc
from causal_sc._matrix import Matrix

CPU, GENERATOR = torch.device("cpu"), torch.Generator
RUN_BACKWARD = torch.autograd._engine_run_backward
# These take tensors from both devices: as a source to copy, as indices, or for their shape alone.
MAY_MIX = {"copy_", "expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}


@cache
def kernel_table():
    """Give the backends of each operator, from the table that Torch is built from. None means any backend."""
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry.partition("(")[0]: entry for entry in re.split(r"^- func: ", text, flags=re.MULTILINE)[1:]}
    table = {}
    for name, entry in entries.items():
        if delegate := re.search(r"^  structured_delegate: (\S+)", entry, re.MULTILINE):
            entry += entries[delegate[1]]
        keys = set(re.findall(r"\w+", " ".join(re.findall(r"^    ([\w, ]+):", entry, re.MULTILINE))))
        keys |= {"CPU", "CUDA"} if "ufunc_inner_loop" in entry else set()
        table[name] = None if not keys or any(key.startswith("Composite") for key in keys) else keys
    return table


def leaves_of(*values):
    found = []
    for value in values:
        found += leaves_of(*value) if isinstance(value, tuple | list) else [value]
    return found


def holder(tensor):
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def is_there(value):
    if isinstance(value, torch.Tensor):
        return getattr(holder(value), "on_accelerator", False)
    return getattr(value, "on_accelerator", False) is True


class Kernels(TorchDispatchMode):
    """Notes the operators that run for the accelerator and that its backend lacks."""

    def __init__(self, backend):
        super().__init__()
        self.backend, self.active, self.seen, self.missing = backend, False, set(), set()
        self.in_backward = False

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # saves the seconds that importing the compiler takes

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        # A gradient runs where its forward step ran, so it counts if it reads a tensor saved on the accelerator.
        active = any(map(is_there, args)) if self.in_backward else self.active
        if active and func not in self.seen:
            self.seen.add(func)
            keys = kernel_table().get(func.name().removeprefix("aten::"))
            if keys is not None and not any(key.endswith(self.backend) for key in keys):
                self.missing.add(func.name())
        result = func(*args, **(kwargs or {}))
        for tensor in leaves_of(result) if active and not (func.is_view or self.in_backward) else ():
            if isinstance(tensor, torch.Tensor):
                holder(tensor).on_accelerator = True
        return result


class Accelerator(TorchFunctionMode):
    """Follows which tensors are on the accelerator, and refuses what a real one would."""

    def __init__(self, kind):
        super().__init__()
        self.device, self.kernels = torch.device(kind), Kernels(kind.upper())

    def run_backward(self, *args, **kwargs):
        """Let hand-written gradients name the device. Torch places the others itself, so they are not checked."""
        self.kernels.in_backward = True
        with self:
            result = RUN_BACKWARD(*args, **kwargs)
        self.kernels.in_backward = False
        return result

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.device:
            return func(*args, **kwargs)
        if self.kernels.in_backward:
            if any(map(self._is_device, [*args, *kwargs.values()])):
                args, kwargs = self._on_cpu((args, kwargs))
            return func(*args, **kwargs)
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        leaves = leaves_of(*args, *kwargs.values())
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        there = any(map(is_there, tensors))
        if name == "device" and there:
            return self.device
        if name in {"numpy", "__array__"} and there:
            raise TypeError("a tensor on the accelerator was read as NumPy without .cpu()")
        asked = [torch.device(leaf) for leaf in leaves if self._is_device(leaf)]
        if name == "cpu" or asked:
            there = bool(asked) and asked[0].type != "cpu"
        elif name in {"to", "type_as"} or name.startswith("new_"):
            there = is_there(tensors[0] if name.startswith("new_") else tensors[-1])
        elif name in MAY_MIX or name in INDEXING:
            if name in INDEXING and there and not is_there(args[0]) and any(map(is_there, leaves_of(args[1]))):
                raise RuntimeError(f"{name} mixes devices: the indices are on the accelerator")
            there = is_there(args[0])
        elif there and name != "__set__" and any(t.ndim and not is_there(t) for t in tensors):
            raise RuntimeError(f"{name} mixes devices")
        if any(isinstance(leaf, GENERATOR) and is_there(leaf) != there for leaf in leaves):
            raise RuntimeError(f"{name} mixes devices: its generator is on another")

        args, kwargs = self._on_cpu((args, kwargs)) if asked else (args, kwargs)
        self.kernels.active = there
        result = func(*args, **kwargs)
        self.kernels.active = False
        if isinstance(result, torch.Tensor) and (asked or name in {"cpu", "to", "type_as"}):
            result = result.clone() if is_there(result) != there else result  # a move makes a copy
        for tensor in leaves_of(result) if there else ():
            if isinstance(tensor, torch.Tensor):
                if self.device.type == "mps" and tensor.dtype == torch.float64:
                    raise TypeError(f"{name} gives float64, which MPS lacks")
                holder(tensor).on_accelerator = True
        return result

    def _on_cpu(self, values):
        return tree_map(lambda leaf: CPU if self._is_device(leaf) else leaf, values)

    def _is_device(self, value):
        return isinstance(value, torch.device) or (isinstance(value, str) and value in {"cpu", self.device.type})


class Generator(GENERATOR):
    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        made.on_accelerator = torch.device(device).type != "cpu"
        return made


@pytest.fixture(params=["cuda", "mps"])
def accelerator(request, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: request.param == "cuda")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: request.param == "mps")
    monkeypatch.setattr(torch, "Generator", Generator)
    pretend = Accelerator(request.param)
    monkeypatch.setattr(torch.autograd, "_engine_run_backward", pretend.run_backward)
    with pretend.kernels, pretend:
        yield pretend


def test_the_pretend_accelerator_catches_what_a_real_one_would(accelerator):
    there = torch.eye(3, device=accelerator.device)
    assert (there @ there).device == accelerator.device
    assert (there.cpu() + torch.ones(3)).device == CPU
    with pytest.raises(RuntimeError, match="mixes devices"):
        there.T + torch.ones(3)
    with pytest.raises(RuntimeError, match="mixes devices"):
        torch.randn(3, device=accelerator.device, generator=torch.Generator())
    with pytest.raises(TypeError, match="NumPy"):
        np.asarray(there)
    accelerator.kernels.backend = "a backend without kernels"
    torch.linalg.eigh(there)
    assert "aten::_linalg_eigh" in accelerator.kernels.missing


def test_auto_is_cuda_or_the_cpu(accelerator):
    chosen = csc.tl.nodags(small_screen(n_genes=3), mechanism="linear", copy=True).uns["nodags"]["params"]["device"]
    assert chosen == {"cuda": "cuda", "mps": "cpu"}[accelerator.device.type]


def small_screen(**options):
    return csc.datasets.screen(**{"n_genes": 8, "n_cells_per_perturbation": 60, "n_controls": 100, **options})


def _in_pseudotime():
    adata = csc.datasets.trajectory(n_cells=600, n_genes=20, n_cascade=6)
    del adata.layers["unspliced"]
    csc.pp.time_graph(adata, "pseudotime", groupby="lineage")
    return adata


CALLS = {
    "tissue": lambda: (csc.tl.geass, csc.datasets.tissue(n_cells=500, n_genes=20, n_pairs=2, effect=1), {}),
    "cell types": lambda: (
        csc.tl.geass, csc.datasets.tissue(n_cells=1500, n_genes=20, n_pairs=2, effect=1),
        {"cell_type_key": "cell_type", "sample_key": "sample"},
    ),
    "stages": lambda: (csc.tl.geass, _in_pseudotime(), {"graph": "time_graph"}),
    "series": lambda: (csc.tl.geass, csc.datasets.series(n_genes=15), {"graph": "time_graph"}),
    "velocity": lambda: (
        csc.tl.geass, csc.datasets.trajectory(n_cells=400, n_genes=20, n_cascade=6),
        {"graph": "velocity_graph", "cell_type_key": "clusters", "fates": ["late A", "late B"]},
    ),
    "soft": lambda: (csc.tl.nodags, small_screen(), {"mechanism": "neural"}),
    "hard": lambda: (csc.tl.nodags, small_screen(), {"mechanism": "neural", "intervention": "hard"}),
    "wide": lambda: (
        csc.tl.nodags, small_screen(n_genes=210, n_targets=3), {"mechanism": "linear", "prior": ["GENE001", "GENE002"]},
    ),
}  # fmt: skip


# MPS is the stricter. It leaves the linear fits to the CPU, so those run on CUDA as well.
@pytest.mark.parametrize(
    ("accelerator", "case"),
    [*(("mps", case) for case in CALLS if case != "soft"), ("cuda", "soft"), ("cuda", "hard")],
    indirect=["accelerator"],
)
def test_a_fit_stays_on_its_device_and_finds_every_kernel(accelerator, case):
    tool, adata, options = CALLS[case]()
    tool(adata, device=accelerator.device.type, **options)
    assert accelerator.kernels.seen
    assert not accelerator.kernels.missing


def test_counts_are_normalised_on_the_device(accelerator):
    counts = np.arange(12).reshape(4, 3)
    (total,) = Matrix(counts, scale=np.full(4, 2)).total(lambda block, _: (block.sum(0),), accelerator.device)
    assert total.device == accelerator.device
    assert torch.ops.aten.log1p_.default in accelerator.kernels.seen
    np.testing.assert_allclose(total.cpu().numpy(), np.log1p(2 * counts).sum(0), rtol=1e-6)


@pytest.mark.parametrize("accelerator", ["mps"], indirect=True)
def test_cells_outside_the_tested_patches_are_scored_on_the_device(accelerator, monkeypatch):
    monkeypatch.setattr("causal_sc._tissue.fit.TESTED_CELLS", 600)
    monkeypatch.setattr("causal_sc._tissue.fit.TESTED_PER_TYPE", 0)
    adata = csc.datasets.tissue(n_cells=900, n_genes=20, n_samples=1, n_pairs=2, effect=1)
    csc.tl.geass(adata, device="mps")
    assert adata.uns["geass"]["expression"]["n_cells_tested"] == 600
    assert adata.obsm["geass_exposure"].shape[1] > 0
    assert np.isfinite(adata.obsm["geass_exposure"]).all()
    assert not accelerator.kernels.missing


def test_blocks_of_readouts_stay_on_the_device(accelerator, monkeypatch):
    monkeypatch.setattr("causal_sc.tl._nodags_inputs.CORE_GENES", 3)
    monkeypatch.setattr("causal_sc._screen.readouts.JOINT_PAIRS", 6)
    csc.tl.nodags(small_screen(n_targets=3), mechanism="linear", device=accelerator.device.type)
    assert accelerator.kernels.seen
    assert not accelerator.kernels.missing
