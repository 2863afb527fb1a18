"""Draw _static/overview.png, the figure in the README, from the simulators."""

from pathlib import Path

import matplotlib.pyplot as plt

import causal_sc as csc

tissue = csc.datasets.tissue(
    n_cells=10_000, n_genes=100, n_pairs=0, n_treated_pairs=1, effect=0.8, responses=["threshold"]
)
tissue.obs["slide"] = tissue.obs["sample"].astype(str) + ", " + tissue.obs["condition"].astype(str)
csc.tl.geass(tissue, cell_type_key="cell_type", sample_key="slide")
cells = csc.datasets.trajectory(n_cascade=15)
csc.tl.geass(cells, graph="velocity_graph")
screen = csc.datasets.screen(n_genes=20, n_cells_per_perturbation=300, degree=1.2, n_loops=3)
csc.tl.nodags(screen, covariates="batch")
csc.tl.nodags_evaluate(screen)

figure = plt.figure(figsize=(10.5, 8), layout="constrained")
panels = {
    "GEASS: signalling between neighbours": lambda ax: csc.pl.geass_cells(tissue, ax=ax),
    "GEASS: a cascade along RNA velocity": lambda ax: csc.pl.geass_time(cells, "pseudotime", ax=ax),
    "NODAGS-Flow: a network from a screen": lambda ax: csc.pl.nodags(screen, ax=ax),
    "NODAGS-Flow: prediction against baselines": lambda ax: csc.pl.nodags_evaluation(screen, ax=ax),
}
for part, (heading, draw) in zip(
    figure.subfigures(2, 2, width_ratios=[6, 5], hspace=0.04).flat, panels.items(), strict=True
):
    part.suptitle(heading, fontweight="bold")
    draw(part.subplots())
figure.savefig(Path(__file__).parent / "_static" / "overview.png", dpi=130)
