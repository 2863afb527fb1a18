"""Does a knock-out on paper beat predicting no change? ``python -m benchmarks.knockouts FILE...``.

Each file is a BoolODE run with ``obs["ko"]`` and ``obs["time_index"]``. Only the ``WT`` cells are fitted.
"""

from __future__ import annotations

import argparse
import logging

import anndata as ad
import numpy as np
import pandas as pd

import causal_sc as csc


def errors(adata):
    """Yield each knock-out's mean square error in the other genes, and that of predicting no change."""
    cells = adata[adata.obs["ko"] == "WT"].copy()
    csc.pp.time_graph(cells, "time_index")
    csc.tl.geass(cells, "time_graph")
    predicted, normal = csc.tl.geass_knockout(cells).set_index("target"), cells.to_df()
    for gene in set(adata.obs["ko"]) - {"WT"}:
        seen = (adata[adata.obs["ko"] == gene].to_df().mean() - normal.mean()).drop(gene)
        shift = predicted["shift"][predicted["source"] == gene].reindex(seen.index, fill_value=0)
        yield ((shift * normal.std()[seen.index] - seen) ** 2).mean(), (seen**2).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    logging.getLogger("causal_sc").setLevel("WARNING")
    rows = [(file, *row) for file in parser.parse_args().files for row in errors(ad.read_h5ad(file))]
    table = pd.DataFrame(rows, columns=["file", "predicted", "no change"])
    print("Root mean square error", table.groupby("file").mean().pow(0.5).round(3), sep="\n")
    lead = (table["no change"] - table["predicted"]).round(6)
    print(f"Of {len(lead)} knock-outs, {np.sum(lead > 0)} are predicted better, and {np.sum(lead < 0)} worse.")
