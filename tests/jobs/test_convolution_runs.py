"""Convolutional models through the binaries and the estimators."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import correlate
from scipy.special import expit, logsumexp
from sklearn.base import clone

import hsrbm_jax as hs
from hsrbm_jax.estimators import ConvolutionalRBM, DBNClassifier

STACK_FLAGS = ("--filter_size=3,2", "--hidden=8,12", "--pool_size=2,1", "--epochs=2", "--penalty=cross_entropy")
RNG = np.random.default_rng(0)


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def compute_features(image, kernel, bias):
    """The pooled features of one grey image whose maps have an even size, with blocks of 2 × 2."""
    maps = np.stack([correlate(image, weights, "valid") for weights in np.moveaxis(kernel[:, :, 0], 2, 0)], -1)
    return expit(logsumexp(maps.reshape(len(maps) // 2, 2, -1, 2, len(bias)), (1, 3)) + bias).ravel()


@pytest.fixture(scope="module")
def run(hsrbm, tmp_path_factory):
    hsrbm("train", *STACK_FLAGS, "--finetune_epochs=3", f"--out={(directory := tmp_path_factory.mktemp('run'))}")
    return directory


def test_a_stack_is_fine_tuned_stored_and_reported(hsrbm, run, capsys):
    metrics, model = read_metrics(run), hs.load(run)
    assert (metrics["hidden"], metrics["positions"]) == ([8, 12], [9, 4])
    assert metrics["test_accuracy"] > 0.88
    assert [kernel.shape for kernel in model.network.kernels] == [(3, 3, 1, 8), (2, 2, 8, 12)]
    assert "Feature maps of layer 2" in (run / "report.html").read_text()
    assert "--batch_size=16\n" in (run / "flags.txt").read_text()
    hsrbm("train", *STACK_FLAGS, "--finetune_epochs=3", f"--out={run}")
    assert "layer 2: 12 filters" in capsys.readouterr().out


def test_transform_takes_larger_images_and_predict_rejects_them(hsrbm, run, tmp_path):
    np.save(tmp_path / "large.npy", images := RNG.integers(0, 17, (3, 12, 20), np.uint8))
    flags = f"--run={run}", f"--data={tmp_path}/large.npy"
    hsrbm("transform", *flags, "--layer=0", f"--out={tmp_path}/features.npy")
    network = jax.device_get(hs.load(run).network)
    expected = [compute_features(image / 16, network.kernels[0], network.layers[0].bias) for image in images]
    assert_allclose(np.load(tmp_path / "features.npy"), expected, atol=1e-4)
    assert hs.load(run).transform(images).shape == (3, 4 * 8 * 12)
    with pytest.raises(SystemExit, match="takes 64 columns but the data have 240"):
        hsrbm("predict", *flags, f"--out={tmp_path}/classes.npy")


def test_inpainting_retains_the_known_half_and_evaluation_skips_the_likelihood(hsrbm, run, tmp_path, capsys):
    np.save(tmp_path / "rows.npy", images := hs.read_data("digits").inputs[:20].reshape(-1, 8, 8))
    flags = f"--run={run}", f"--data={tmp_path}/rows.npy"
    hsrbm("sample", *flags, "--erase=top", "--steps=20", f"--out={tmp_path}/filled.npy")
    filled = np.load(tmp_path / "filled.npy").reshape(images.shape)
    assert_allclose(filled[:, 4:], images[:, 4:])
    assert np.corrcoef(filled[:, :4].ravel(), images[:, :4].ravel())[0, 1] > 0.25
    hsrbm("evaluate", f"--run={run}", "--nosvm", "--nosamples")
    output = capsys.readouterr()
    assert "no likelihood" in output.err
    assert '"test_accuracy"' in output.out


@pytest.mark.parametrize("layer", [0, 1])
def test_pruning_a_duplicate_filter_preserves_the_network(run, digits, layer):
    network, examples = jax.device_get(hs.load(run).network), hs.Cases(*digits)
    kernels, bias = [np.array(kernel) for kernel in network.kernels], np.array(network.layers[layer].bias)
    kernels[layer][..., 5], bias[5] = kernels[layer][..., 2], bias[2]
    layers = [units.with_bias(bias) if index == layer else units for index, units in enumerate(network.layers)]
    network = jax.device_put(network.replace(kernels=tuple(kernels), layers=tuple(layers)))
    pruned = hs.prune(jax.random.key(0), network, examples, hs.Pruning(keep=len(bias) - 1.0), layer)
    assert np.flatnonzero(~np.asarray(pruned.selection.kept)).tolist() in ([2], [5])
    assert pruned.model.kernels[layer].shape[3] == len(bias) - 1
    assert_allclose(hs.predict(pruned.model, digits[0]), hs.predict(network, digits[0]), atol=0.02)


def test_pruning_a_stack_follows_the_reconstruction_curve(run, digits):
    stack, images = hs.load(run).stack, digits[0]
    pruned = hs.prune(jax.random.key(0), stack, images, hs.Pruning("variance", gamma=1.0))
    kept, errors = np.asarray(pruned.selection.kept), pruned.selection.errors
    assert_allclose(errors[-1], jax.jit(hs.compute_reconstruction_error)(stack[0], images).mean(), rtol=1e-4)
    assert 0 < kept.sum() < 8
    features = np.asarray(hs.encode(stack[0], images)).reshape(-1, 9, 8)
    assert_allclose(hs.encode(pruned.model[0], images), features[..., kept].reshape(len(images), -1), atol=1e-5)
    assert pruned.model[1].couplings[0].image_shape == (3, 3, kept.sum())
    assert hs.encode(pruned.model, images).shape == (len(images), 4 * 12)


@pytest.mark.slow
def test_a_sweep_trains_and_prunes_filters_of_signals(hsrbm, tmp_path):
    np.save(tmp_path / "signals.npy", np.sin(np.arange(30) * RNG.uniform(0.3, 2, (64, 1))))
    flags = "--filter_size=6", "--image_shape=30", "--hidden=4", "--penalty=none", "--epochs=10", "--prune=variance"
    hsrbm("sweep", f"--data={tmp_path}/signals.npy", *flags, "--grid=keep=1,3", f"--out={tmp_path}/sweep")
    errors = pd.read_csv(tmp_path / "sweep" / "results.csv")["validation_reconstruction_error"]
    assert errors[1] < errors[0]
    assert hs.load(tmp_path / "sweep" / "best").transform(np.zeros((2, 45))).shape == (2, 20 * 3)


def test_the_transformer_whitens_colour_images_and_encodes_larger_ones():
    images = RNG.normal(size=(64, 10, 12, 3)).cumsum(1).cumsum(2) @ RNG.normal(size=(3, 3)) + 100
    estimator = clone(ConvolutionalRBM(4, 3, penalty="none", epochs=3, random_state=0)).fit(images)
    whitening, rows = estimator.model_.preprocessing, np.float32(images.reshape(64, -1))
    assert_allclose(hs.fit_whitening(images).gains, whitening.gains, rtol=1e-4)
    whitened = np.asarray(jax.jit(hs.Whitening.__call__)(whitening, rows)).reshape(images.shape)
    before, after = (np.corrcoef(x[:, 1:].ravel(), x[:, :-1].ravel())[0, 1] for x in (images, whitened))
    assert abs(after) < 0.5 < 0.85 < before
    assert whitened.var() == pytest.approx(1, abs=0.01)
    assert_allclose(jax.jit(hs.Whitening.restore)(whitening, whitened.reshape(64, -1)), rows, atol=1e-3)
    jacobian, log_jacobian = jax.jit(lambda: (jax.jacfwd(whitening)(rows[:1])[0, :, 0], whitening.log_jacobian))()
    assert_allclose(log_jacobian, np.linalg.slogdet(np.float64(jacobian))[1], rtol=1e-4)
    assert estimator.transform(rows).shape == (64, len(estimator.get_feature_names_out())) == (64, 4 * 5 * 4)
    assert estimator.transform(np.tile(images[:2], (1, 2, 1, 1))).shape == (2, 9 * 5 * 4)
    with pytest.raises(hs.InputError, match="3 channels but the data have 1"):
        estimator.transform(images[..., 0])
    with pytest.raises(hs.InputError, match="train with --nowhiten"):
        estimator.model_.allow_missing().transform(np.where(rows > 100, np.nan, rows))


@pytest.mark.slow
def test_adaptive_width_removes_the_filters_that_patches_do_not_need():
    """Patches of two samples lie in a plane, which a few filters span."""
    signals = np.float32(RNG.random((128, 12)) < 0.3)
    estimator = ConvolutionalRBM(16, 2, image_shape=(12,), penalty="none", epochs=20, adapt_width=True, random_state=0)
    (filter_count,) = estimator.fit(signals).model_.hidden
    assert 2 <= filter_count <= 6
    assert estimator.transform(signals).shape == (128, 6 * filter_count)


def test_a_classifier_with_a_dense_top_layer_trains_from_random_filters(digits):
    images, labels = digits[0].reshape(-1, 8, 8), digits[1]
    options = {"epochs": 0, "finetune_epochs": 100, "finetune_learning_rate": 0.03, "random_state": 0}
    estimator = DBNClassifier((8, 20), filter_size=3, **options).fit(images[::2], labels[::2])
    assert estimator.score(images[1::2], labels[1::2]) > 0.9
    with pytest.raises(hs.InputError, match="layer 1 is dense"):
        estimator.transform(np.zeros((1, 9, 9)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--filter_size=9", "a filter of 9 × 9 is larger than its input of 8 × 8"),
        ("--filter_size=3,4", "a filter of 4 × 4 is larger than its input of 3 × 3"),
        ("--filter_size=2 --data=iris", "the data have no image shape"),
        ("--filter_size=2 --image_shape=9,9", "does not match the data's 64 columns"),
        ("--filter_size=2 --image_shape=4,16", "differs from the data's own, 8 × 8"),
        ("--filter_size=2 --visible=categorical", "needs pixels"),
        ("--filter_size=2 --whiten", "--whiten needs --visible=gaussian"),
        ("--pool_size=2", "--pool_size needs --filter_size"),
        ("--filter_size=3,2 --hidden=4", "has 2 layers but --hidden has 1"),
        ("--filter_size=3 --pool_size=2,2", "has 1 layers but --pool_size has 2"),
        ("--filter_size=3,2 --model=dbm", "needs --model=dbn"),
        ("--filter_size=3 --hidden_units=rectified", "needs --hidden_units=bernoulli"),
        ("--filter_size=3 --label_units", "needs a dense top layer"),
        ("--filter_size=3,2 --likelihood", "intractable"),
    ],
)
def test_unsupported_settings_get_one_line(hsrbm, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        hsrbm("train", *flags.split(), f"--out={tmp_path}/run")
    assert not (tmp_path / "run").exists()
