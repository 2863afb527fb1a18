import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score

from benchmarks.scoring import accuracy


@pytest.mark.parametrize("share_listed", [0, 0.3, 1])
def test_a_partial_list_scores_like_the_whole_matrix(share_listed):
    rng = np.random.default_rng(0)
    pairs = ~np.eye(12, dtype=bool)
    truth = (rng.random((12, 12)) < 0.15) & pairs
    score = (rng.random((12, 12)) + truth / 2) * (rng.random((12, 12)) < share_listed) * pairs
    source, target = score.nonzero()
    answer = {"source": source, "target": target, "score": score[source, target], "called": score[source, target] > 0.9}
    scores = accuracy(answer, sparse.csr_matrix(truth))
    assert scores["average_precision"] == pytest.approx(average_precision_score(truth[pairs], score[pairs]), abs=1e-3)
    assert (scores["found"], scores["false"]) == ((score[truth] > 0.9).sum(), (score[~truth] > 0.9).sum())


def test_a_reversed_edge_is_false_but_its_genes_are_right():
    answer = {"source": np.array([1]), "target": np.array([0]), "score": np.ones(1), "called": np.array([True])}
    scores = accuracy(answer, sparse.csr_matrix(([-0.5], ([0], [1])), (3, 3)))
    assert (scores["found"], scores["false"], scores["gene_f1"]) == (0, 1, 1)
