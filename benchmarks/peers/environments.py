"""Install a peer from PyPI, and have it answer in a process of its own."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.jobs import Row, Settings


@dataclass(frozen=True)
class Peer:
    """A tool, which the module of its lower-case name in this package calls."""

    name: str
    requirements: tuple[str, ...]

    def install(self, settings: Settings) -> Path:
        """Give the peer's Python, and make its environment first unless the cache has it."""
        home = settings.cache / "environments" / self.name
        python, stamp, wanted = home / "bin" / "python", home / "requirements.txt", "\n".join(self.requirements)
        if not stamp.exists() or stamp.read_text() != wanted:
            venv.create(home, symlinks=True, with_pip=True)
            subprocess.run(
                [python, "-m", "pip", "install", "--quiet", "--no-compile", *self.requirements],
                env=os.environ | {"SKLEARN_ALLOW_DEPRECATED_SKLEARN_PACKAGE_INSTALL": "True"},  # Velorama asks for it
                check=True,
            )
            stamp.write_text(wanted)
        return python

    def answer(self, inputs: list[dict[str, NDArray]], settings: Settings) -> tuple[list[dict[str, NDArray]], Row]:
        """Give the answer to each input, and the time that they took in all."""
        command = [str(self.install(settings)), "-m", "benchmarks.peers.worker", self.name.lower(), str(len(inputs))]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for number, arrays in enumerate(inputs):
                np.savez(folder / f"input{number}.npz", allow_pickle=False, **arrays)
            variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONWARNINGS": "ignore"}
            subprocess.run(command, cwd=folder, env=variables, check=True)
            answers = [dict(np.load(folder / f"answer{number}.npz")) for number in range(len(inputs))]
            return answers, json.loads((folder / "times.json").read_text())


GRNBOOST2 = Peer("GRNBoost2", ("arboreto==0.1.6", "dask[complete]==2023.5.0", "numpy<2", "pandas<2.1", "pyarrow<15"))
MISTY = Peer("MISTy", ("liana==1.10.0",))
PCMCI = Peer("PCMCI", ("tigramite==5.2.10.1", "joblib"))
VELORAMA = Peer(
    "Velorama",
    (
        *("velorama==0.0.2", "torch==2.13.0", "cellrank==1.5.1", "scvelo==0.2.5", "ray[tune]", "pyarrow<18"),
        *("numpy<2", "pandas<2", "matplotlib<3.8", "scanpy<1.10", "setuptools<80"),
    ),
)
