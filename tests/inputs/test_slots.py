import pandas as pd

from causal_sc._inputs.slots import as_text


def test_labels_that_look_alike_are_one_label():
    assert as_text(pd.Series(["caf\u00e9 ", "cafe\u0301", 3.0, "3", None])).codes.tolist() == [1, 1, 0, 0, 2]
