"""Draw _static/overview.png from three public data sets: ``python -m docs.overview FOLDER``.

benchmarks.md describes the folder. Every panel is a default call.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

import causal_sc as csc
from benchmarks.data import add_velocity_graph, dense, read
from benchmarks.tissue import OPTIONS, with_graph

RED, BLUE = "#c5412f", "#2a6fb0"


def fits(folder: Path) -> tuple[AnnData, AnnData, AnnData]:
    (tumour,), (pancreas,), (screen,) = (
        read(folder, name) for name in ("merscope_melanoma", "pancreas", "frangieh61_cocult")
    )
    csc.tl.geass(with_graph(tumour), **OPTIONS)
    add_velocity_graph(pancreas)
    factors = pd.read_csv(folder / "tfs_beeline_mouse.csv.gz")["tf"]
    csc.tl.geass(pancreas, "velocity_graph", sources=factors, cell_type_key="clusters", fates=["Alpha", "Beta"])
    csc.tl.nodags(screen, "targets")
    return tumour, pancreas, screen


def draw_slide(tumour: AnnData, ax: Axes) -> None:
    xy = tumour.obsm["spatial"]
    marked = {
        "other cells": (np.ones(tumour.n_obs, bool), "#dddddd"),
        "CD8 T cells": ((tumour.obs["cell_type"] == "CD8T").to_numpy(), BLUE),
        "cells with CXCL10": (dense(tumour[:, "CXCL10"].X).ravel() > 0, RED),
    }
    for label, (cells, colour) in marked.items():
        ax.scatter(*xy[cells].T, s=1.6, c=colour, linewidths=0, label=label)
    ax.set_aspect("equal")
    ax.set_axis_off()
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, markerscale=5, frameon=False, handletextpad=0)


def draw_genes_near_t_cells(tumour: AnnData, ax: Axes) -> None:
    near = csc.get.associations(tumour).query("source == 'CD8T' and weight > 0").drop_duplicates("target").head(12)
    near = near.sort_values("weight")
    ax.barh(near["target"], near["weight"], 0.75, xerr=1.96 * near["se"], color=RED, error_kw={"lw": 0.8})
    ax.set(xlabel="correlation with CD8 T cells nearby", ylabel="the 12 most significant genes")
    ax.spines[["top", "right"]].set_visible(False)


def draw(tumour: AnnData, pancreas: AnnData, screen: AnnData) -> plt.Figure:
    figure = plt.figure(figsize=(10.5, 8.4), layout="constrained")
    tissue, below = figure.subfigures(2, 1, hspace=0.05)
    time, perturbed = below.subfigures(1, 2, wspace=0.04)
    tissue.suptitle("Tissue: which genes rise near CD8 T cells in a melanoma?", fontweight="bold")
    left, right = tissue.subplots(1, 2, width_ratios=[3, 2])
    draw_slide(tumour, left)
    draw_genes_near_t_cells(tumour, right)
    time.suptitle("Time: what goes with each fate in the pancreas?", fontweight="bold")
    csc.pl.geass_drivers(pancreas, n_genes=7, ax=time.subplots()).set_title("")
    perturbed.suptitle("Screen: what acts on what in melanoma cells?", fontweight="bold")
    csc.pl.nodags(screen, ax=perturbed.subplots()).set_title("")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    draw(*fits(parser.parse_args().folder)).savefig(Path(__file__).parent / "_static" / "overview.png", dpi=130)
