import numpy as np
import pandas as pd
import pytest

from causal_sc._inputs.prior import read_prior

GENES = ["A", "B", "C"]


@pytest.mark.parametrize(
    "prior",
    [
        pd.DataFrame({"source": ["A", "A"], "target": ["B", "C"]}),
        pd.DataFrame({"weight": 1, " Target": ["b ", "C", "C", None, "A"], "SOURCE": ["a", "A", "MYC", "B", "A"]}),
        pd.DataFrame({"source": ["A"]}),
        [("A", "B"), ("A", "C")],
        {"A": ["B", "C"]},
        ["A", "MYC"],
        pd.Series(["A"], name="tf"),
        "A",
    ],
)
def test_row_acts_on_column(prior):
    assert np.argwhere(read_prior(prior, GENES)).tolist() == [[0, 1], [0, 2]]


def test_a_symbol_allows_every_gene_that_bears_it():
    assert np.argwhere(read_prior([("x", "Y")], GENES, symbols=["X", "X", "Y"])).tolist() == [[0, 2], [1, 2]]


@pytest.mark.parametrize(
    ("prior", "message"),
    [(pd.DataFrame({"source": ["A"], "to": ["B"]}), "needs the columns"), (["MYC"], "allows no edge.*'MYC'.*'A'")],
)
def test_bad_input_names_its_cause(prior, message):
    with pytest.raises(ValueError, match=message):
        read_prior(prior, GENES)
