import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.feature_selection import f_classif, f_regression
from sklearn.neighbors import kneighbors_graph

import hsrbm_jax as hs
from hsrbm_jax.batching import iterate_chunks
from hsrbm_jax.pruning import moments

IRIS, SPECIES = load_iris(return_X_y=True)
VISIBLE = np.random.default_rng(0).random((200, 6)).astype(np.float32)


def rank_columns(scores):
    return (np.argsort(-np.asarray(scores)) + 1).tolist()


def test_iris_scores_match_their_reference_values():
    assert_allclose(hs.fisher_scores(IRIS, SPECIES), [1.6226, 0.6688, 16.0566, 13.0613], atol=2e-4)
    assert_allclose(hs.variance_scores(IRIS), [0.6811, 0.1887, 3.0955, 0.5771], atol=1e-4)
    assert rank_columns(-hs.laplacian_scores(IRIS, 5)) == [4, 3, 1, 2]
    assert rank_columns(-hs.laplacian_scores(IRIS, 20)) == [3, 4, 1, 2]


@pytest.mark.filterwarnings("ignore:.*constant", "ignore:invalid value")
def test_streamed_fisher_ratios_match_scikit_learn(digits, set_block_elements, monkeypatch):
    set_block_elements(64 * 100)
    images, labels = digits
    chunk_lengths = []

    def record_chunks(examples):
        for chunk in iterate_chunks(examples):
            chunk_lengths.append(len(chunk))
            yield chunk

    monkeypatch.setattr(moments, "iterate_chunks", record_chunks)
    expected = np.nan_to_num(f_classif(images.astype(float), labels)[0]) * 9 / 990
    assert_allclose(hs.fisher_scores(images + 100, labels), expected, rtol=1e-3)
    assert chunk_lengths == [100] * 10
    with_unlabelled = np.vstack([images, 1 - images]), np.append(labels, np.full(1000, -1))
    assert_allclose(hs.fisher_scores(*with_unlabelled), expected, rtol=1e-3, atol=1e-5)
    assert_allclose(
        hs.fisher_scores(IRIS[:, :3], IRIS[:, 3:]), f_regression(IRIS[:, :3], IRIS[:, 3])[0] / 148, rtol=1e-3
    )


def test_laplacian_scores_match_the_dense_graph():
    values = VISIBLE.astype(float)
    directions = values / np.linalg.norm(values, axis=1, keepdims=True)
    graph = kneighbors_graph(values, 5, metric="cosine").toarray() * (directions @ directions.T)
    graph = np.maximum(graph, graph.T)
    degrees = graph.sum(1)
    centred = values - degrees @ values / degrees.sum()
    expected = np.diag(centred.T @ (np.diag(degrees) - graph) @ centred) / (degrees @ centred**2)
    assert_allclose(hs.laplacian_scores(VISIBLE), expected, rtol=1e-4)
