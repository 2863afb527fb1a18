"""A lazy, normalised view of an expression matrix, read in blocks that do not depend on how it is stored."""

from __future__ import annotations

import copy
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    import torch
    from numpy.typing import ArrayLike, NDArray

Block: TypeAlias = "NDArray[np.float32] | sparse.csr_array"
Arrays: TypeAlias = "tuple[Any, ...]"  # arrays, or anything else that adds

BLOCK_VALUES = 2**22
BLOCK_ROWS = (1024, 65536)
MAX_BACKED_CSC_VALUES = 2**29


class Matrix:
    """Chosen cells and genes of a dense, sparse, backed or Dask array.

    Nothing is read until a pass asks for it. Every pass sees the same float32 blocks in the same order
    whatever the storage, so sums agree to the last bit.

    Parameters
    ----------
    x
        Cells by genes. It is never written to.
    cells, genes
        Positions to keep, the cells ascending. All by default.
    scale
        One factor for each kept cell. If given, the values are ``log1p(scale * x)``.

    Examples
    --------
    >>> matrix = Matrix(np.arange(6).reshape(3, 2)).subset(cells=[0, 2])
    >>> matrix.total(lambda block, rows: (block.sum(0),))[0].tolist()
    [4.0, 6.0]
    """

    def __init__(
        self, x: Any, *, cells: ArrayLike | None = None, genes: ArrayLike | None = None, scale: ArrayLike | None = None
    ) -> None:
        self._x = _by_rows(x)
        self._cells = _pick(np.arange(x.shape[0]), cells)
        self._genes = _pick(np.arange(x.shape[1]), genes)
        self._scale = None if scale is None else np.asarray(scale, np.float32)
        self._unlog = False
        if (np.diff(self._cells) <= 0).any():
            raise ValueError("Cell positions must be ascending and distinct.")

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of kept cells and genes."""
        return len(self._cells), len(self._genes)

    def subset(self, cells: ArrayLike | None = None, genes: ArrayLike | None = None) -> Matrix:
        """Narrow the view to these positions within it, the cells ascending. Nothing is read."""
        scale = None if self._scale is None else _pick(self._scale, cells)
        view = Matrix(self._x, cells=_pick(self._cells, cells), genes=_pick(self._genes, genes), scale=scale)
        view._unlog = self._unlog
        return view

    def unlogged(self) -> Matrix:
        """Read the stored values as ``expm1(x)``, before any scaling."""
        view = copy.copy(self)
        view._unlog = True
        return view

    def logged(self, scale: ArrayLike) -> Matrix:
        """Give the same cells and genes as ``log1p(scale * x)``, with one factor for each kept cell."""
        view = copy.copy(self)
        view._scale = np.asarray(scale, np.float32)
        return view

    def dense(self) -> NDArray[np.float32]:
        """Read the whole view into memory, in one pass."""
        out = np.zeros(self.shape, np.float32)
        if out.size:
            for rows, block in zip(self._slices(), self.scan(lambda block, _: block), strict=True):
                out[rows] = densify(block)
        return out

    def total(self, fn: Callable[[Any, slice], Arrays], device: torch.device | None = None) -> Arrays:
        """Sum ``fn(block, rows)`` over dense blocks of rows, in order. ``fn`` may overwrite its block.

        A block is a NumPy array or, given a ``device``, a tensor that was normalised there. For a Dask array, ``fn``
        and the additions run on the workers, and only the sum comes back.
        """
        parts = self._parts(partial(_on_dense, fn) if device is None else fn, device)
        if not _is_dask(self._x):
            return reduce(_add, parts)
        import dask

        return reduce(dask.delayed(_add), parts).compute()

    def scan(self, fn: Callable[[Any, slice], Any], device: torch.device | None = None) -> Iterator[Any]:
        """Yield ``fn(block, rows)`` for each block in turn. Without a ``device``, sparse blocks stay sparse."""
        if not _is_dask(self._x):
            return self._parts(fn, device)
        import dask

        return iter(dask.compute(*self._parts(fn, device)))

    def tensor(self, device: torch.device) -> torch.Tensor:
        """Read the whole view onto ``device``, and normalise it there."""
        import torch

        out = torch.empty(self.shape, dtype=torch.float32, device=device)
        if out.numel():
            for rows, block in zip(self._slices(), self.scan(lambda block, _: block, device), strict=True):
                out[rows] = block
        return out

    def map(self, fn: Callable[[Any, Any], Any], shared: Any, tasks: Sequence[Any]) -> Iterator[Any]:
        """Yield ``fn(shared, task)`` for each task in turn, computed where this matrix is.

        That is the active ``distributed`` cluster for a Dask array, whose workers each get ``shared`` once. Otherwise
        it is this process, whose threads Torch already uses.
        """
        client = _cluster() if _is_dask(self._x) else None
        if client is None or not tasks:
            return (fn(shared, task) for task in tasks)
        (there,) = client.scatter([shared], hash=False, broadcast=True)
        futures = [client.submit(fn, there, task, pure=False) for task in tasks]
        return (future.result() for future in futures)

    def _slices(self) -> list[slice]:
        n, step = self.shape[0], _block_rows(self.shape[1])
        return [slice(start, min(start + step, n)) for start in range(0, n, step)]

    def _parts(self, fn: Callable[[Any, slice], Any], device: torch.device | None) -> Iterator[Any]:
        """Yield each block's result or, for a Dask array, the task that computes it."""
        x, take, apply = self._x, _take, _apply if device is None else partial(_apply_on, device)
        genes = None if np.array_equal(self._genes, np.arange(x.shape[1])) else self._genes
        if lazy := _is_dask(x):
            from dask import delayed

            starts = np.cumsum([0, *x.chunks[0][:-1]])
            chunks = [delayed(_join)(list(row), 1) for row in x.to_delayed()]
            take, apply = delayed(take), delayed(apply)
            # Wrapped, these travel to a worker once instead of with every task.
            fn, genes = delayed([fn], traverse=False)[0], delayed(genes, traverse=False)
        else:
            starts = np.arange(0, x.shape[0], _block_rows(x.shape[1]))
        for rows in self._slices():
            cells, pieces = self._cells[rows], []
            owners, first = np.unique(np.searchsorted(starts, cells, "right") - 1, return_index=True)
            for owner, run in zip(owners, np.split(cells, first[1:]), strict=True):
                source, origin = (chunks[owner], starts[owner]) if lazy else (x, 0)
                span = slice(int(run[0] - origin), int(run[-1] - origin) + 1)
                pieces.append(take(source, span, None if len(run) == span.stop - span.start else run - run[0], genes))
            yield apply(fn, pieces, None if self._scale is None else self._scale[rows], self._unlog, rows)


def _is_dask(x: Any) -> bool:
    return hasattr(x, "to_delayed")


def _cluster() -> Any:
    """Give the ``distributed`` client that Dask would compute on, if there is one."""
    from dask.base import get_scheduler

    return getattr(get_scheduler(), "__self__", None)


def _pick(values: NDArray[Any], positions: ArrayLike | None) -> NDArray[Any]:
    if positions is None:
        return values
    index = np.asarray(positions)
    return values[index] if index.size else values[:0]


def _block_rows(n_genes: int) -> int:
    return int(np.clip(2 ** int(np.log2(BLOCK_VALUES / max(n_genes, 1))), *BLOCK_ROWS))


def _by_rows(x: Any) -> Any:
    """Give ``x`` in a form whose runs of rows are cheap to read."""
    if hasattr(x, "to_memory") and x.format == "csc":
        if (size := x.group["data"].shape[0]) > MAX_BACKED_CSC_VALUES:
            raise ValueError(
                f"The backed matrix is stored by gene (CSC) and has {size:,} values, over the limit of "
                f"{MAX_BACKED_CSC_VALUES:,} for that layout. Save it by cell, as CSR."
            )
        x = x.to_memory()
    if sparse.issparse(x):
        return sparse.csr_array(x)
    return np.asarray(x) if isinstance(x, np.ndarray) or hasattr(x, "iloc") else x


def _join(pieces: list[Any], axis: int) -> Any:
    if len(pieces) == 1:
        return _by_rows(pieces[0])
    if any(map(sparse.issparse, pieces)):
        return (sparse.vstack, sparse.hstack)[axis]([sparse.csr_array(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces, axis)


def _take(x: Any, span: slice, cells: NDArray[np.intp] | None, genes: NDArray[np.intp] | None) -> Block:
    """Copy a run of rows, or some cells and genes of it, as float32."""
    if sparse.issparse(x):  # SciPy's own slicing converts all indices each time, if indptr has a wider type
        ends = x.indptr[span.start : span.stop + 1]
        stored = slice(ends[0], ends[-1])
        pointers = (ends - ends[0]).astype(x.indices.dtype)
        piece = sparse.csr_array((x.data[stored], x.indices[stored], pointers), (len(ends) - 1, x.shape[1]), copy=True)
    else:
        piece = x[span]
    if cells is not None:
        piece = piece[cells]
    if not sparse.issparse(piece):
        return np.array(piece if genes is None else np.take(piece, genes, axis=1), np.float32, order="C")
    return sparse.csr_array(piece if genes is None else piece[:, genes], dtype=np.float32)


def _canonical(block: Block) -> Block:
    """Sort each row's entries, and sum those that are repeated."""
    if isinstance(block, np.ndarray):
        return block
    if not block.has_sorted_indices:
        block = block.tocsc().tocsr()  # sorts in a third of the time that sum_duplicates would take
    block.sum_duplicates()
    return block


def _apply(
    fn: Callable[[Block, slice], Any], pieces: list[Block], scale: NDArray[Any] | None, unlog: bool, rows: slice
) -> Any:
    block: Any = _canonical(_join(pieces, 0))
    values = block.data if sparse.issparse(block) else block
    if unlog:
        np.expm1(values, out=values)
    if scale is not None:
        values *= np.repeat(scale, np.diff(block.indptr)) if sparse.issparse(block) else scale[:, None]
        np.log1p(values, out=values)
    return fn(block, rows)


def _apply_on(
    device: torch.device,
    fn: Callable[[torch.Tensor, slice], Any],
    pieces: list[Block],
    scale: NDArray[Any] | None,
    unlog: bool,
    rows: slice,
) -> Any:
    import torch

    block = torch.as_tensor(densify(_join(pieces, 0)), device=device)
    if unlog:
        block.expm1_()
    if scale is not None:
        block.mul_(block.new_tensor(scale[:, None])).log1p_()
    return fn(block, rows)


def densify(block: Block) -> NDArray[np.float32]:
    """Give a block as a dense array."""
    return block if isinstance(block, np.ndarray) else block.toarray()


def _on_dense(fn: Callable[[NDArray[np.float32], slice], Arrays], block: Block, rows: slice) -> Arrays:
    return fn(densify(block), rows)


def _add(left: Arrays, right: Arrays) -> Arrays:
    return tuple(a + b for a, b in zip(left, right, strict=True))
