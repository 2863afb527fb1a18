import anndata as ad
import pandas as pd
import pytest

from causal_sc._inputs.slots import as_text, require_free_key
from causal_sc._results import header


def test_labels_that_look_alike_are_one_label():
    assert as_text(pd.Series(["caf\u00e9 ", "cafe\u0301", 3.0, "3", None])).codes.tolist() == [1, 1, 0, 0, 2]


@pytest.mark.parametrize(("key", "message"), [("a/b", "slashes"), ("", "slashes"), ("spatial", "would be lost")])
def test_only_an_earlier_result_may_be_overwritten(key, message):
    adata = ad.AnnData(uns={"spatial": {"image": 1}, "geass": header("geass")})
    require_free_key(adata, "geass")
    with pytest.raises(ValueError, match=message):
        require_free_key(adata, key)
