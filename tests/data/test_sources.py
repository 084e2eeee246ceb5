import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest
import scipy.io
from PIL import Image

import hsrbm_jax as hs
from hsrbm_jax.data.readers.named import DOWNLOADS, IDX_FILES, Download
from hsrbm_jax.data.scaling import choose_visible
from hsrbm_jax.data.schema import fit_schema, prepare_examples

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 5), np.uint8)
ROWS, LABELS = IMAGES.reshape(6, 20), np.array([0, 1, 2, 0, 1, 2], np.uint8)


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx_directory(directory):
    directory.mkdir()
    for name, array in zip(IDX_FILES, (IMAGES, LABELS, IMAGES[:2], LABELS[:2])):
        (directory / name).write_bytes(gzip.compress(encode_idx(array)))
    return directory


def assert_complete(dataset, test_row_count=2):
    assert (dataset.inputs == ROWS).all()
    assert dataset.labels.tolist() == LABELS.tolist()
    assert len(dataset.test or ()) == test_row_count


def test_idx_numpy_and_matlab_files(tmp_path):
    assert_complete(hs.read_data(write_idx_directory(tmp_path / "idx")))
    assert hs.read_data(tmp_path / "idx").image_shape == (4, 5)
    np.savez(tmp_path / "keras.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], y_test=LABELS[:2])
    assert_complete(hs.read_data(tmp_path / "keras.npz"))
    np.savez(tmp_path / "unnamed.npz", ROWS, LABELS)
    assert_complete(hs.read_data(tmp_path / "unnamed.npz"), test_row_count=0)
    scipy.io.savemat(tmp_path / "rows.mat", {"X": ROWS, "y": np.eye(3)[LABELS]})
    assert_complete(hs.read_data(tmp_path / "rows.mat"), test_row_count=0)
    scipy.io.savemat(
        tmp_path / "columns.mat", {"trainX": ROWS.T, "trainY": LABELS, "testX": ROWS[:2].T, "testY": LABELS[:2]}
    )
    assert_complete(hs.read_data(tmp_path / "columns.mat"))
    scipy.io.savemat(tmp_path / "bare.mat", {"stuff": ROWS.T})
    with pytest.raises(hs.InputError, match="--cases_in"):
        hs.read_data(tmp_path / "bare.mat")
    assert (hs.read_data(tmp_path / "bare.mat", hs.ReadOptions(cases_in="columns")).inputs == ROWS).all()


def test_inference_data_use_the_label_array_of_training(tmp_path):
    np.savez(path := tmp_path / "faces.npz", images=IMAGES, labels=LABELS, pose=LABELS[::-1])
    schema = fit_schema(hs.read_data(path, hs.ReadOptions("pose")), "gaussian", "classification")
    assert (hs.read_data(path, hs.ReadOptions(schema=schema)).labels == LABELS[::-1]).all()


def test_toronto_faces(tmp_path):
    folds = np.tile([[0], [1], [1], [2], [3], [3]], 5)
    scipy.io.savemat(
        tmp_path / "TFD.mat",
        {"images": IMAGES, "labs_ex": np.c_[[-1, 1, 7, 1, 7, 1]], "labs_id": np.c_[LABELS], "folds": folds},
    )
    faces = hs.read_data(tmp_path / "TFD.mat")
    schema = fit_schema(faces, "gaussian", "classification")
    assert (schema.label_names, len(faces.validation), len(faces.test)) == (("1", "7"), 1, 2)
    assert prepare_examples(faces, schema, None).targets.tolist() == [-1, 0, 1]


def test_subdirectories_are_image_classes(tmp_path):
    for index, image in enumerate(IMAGES):
        (directory := tmp_path / ("cat" if index < 3 else "собака")).mkdir(exist_ok=True)
        encoded = (
            Image.fromarray(image.astype(np.uint16) * 257)
            if index == 1
            else Image.fromarray(image).convert("RGB" if index else "L")
        )
        encoded.save(directory / f"{index}.PNG", "png")
    (tmp_path / "cat" / "._0.png").write_text("a resource fork")
    dataset = hs.read_data(tmp_path)
    assert (dataset.inputs == ROWS).all()
    assert dataset.labels.tolist() == ["cat"] * 3 + ["собака"] * 3
    Image.new("L", (3, 3)).save(tmp_path / "cat" / "odd.png")
    with pytest.raises(hs.InputError, match=r"odd\.png is 3 × 3"):
        hs.read_data(tmp_path)


INVALID_FILES = {
    "inf.npy": (lambda path: np.save(path, np.array([[0, np.nan, 2], [3, 4, np.inf]])), "row 2, column 3 holds inf"),
    "huge.npy": (lambda path: np.save(path, np.array([[1e300]])), "row 1, column 1"),
    "vector.npy": (lambda path: np.save(path, np.ones(3)), "shape"),
    "objects.npy": (lambda path: np.save(path, np.array([[{}]])), "objects"),
    "objects.npz": (lambda path: np.savez(path, x=np.array([[{}]])), "pickle"),
    "data.pkl": (lambda path: path.write_bytes(b"\x80\x04N."), "pickle"),
    "short.npz": (lambda path: np.savez(path, x=ROWS, y=LABELS[:2]), "6 rows but"),
    "two.npz": (lambda path: np.savez(path, a=ROWS, b=ROWS), "cannot infer"),
    "cut.npz": (lambda path: path.write_bytes(b"PK\x03\x04"), "zip"),
    "junk.mat": (lambda path: path.write_bytes(b"junk"), "junk.mat"),
    "empty.csv": (lambda path: path.touch(), "empty"),
    "cut-idx3-ubyte": (lambda path: path.write_bytes(encode_idx(IMAGES)[:-1]), "truncated"),
    "vast-idx3-ubyte": (lambda path: path.write_bytes(struct.pack(">4I", 2051, 2**31, 2**15, 28)), "GB of memory"),
    "absent.csv": (lambda path: None, "no such file"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_files_are_rejected_with_the_cause(tmp_path, name):
    write, message = INVALID_FILES[name]
    write(tmp_path / name)
    with pytest.raises(hs.InputError, match=message):
        hs.read_data(tmp_path / name)


def test_named_data_set_is_downloaded_once_and_verified(tmp_path, monkeypatch):
    served = write_idx_directory(tmp_path / "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    checksums = tuple(hashlib.sha256((served / name).read_bytes()).hexdigest() for name in IDX_FILES)
    monkeypatch.setenv("HSRBM_DATA", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(DOWNLOADS, "mnist", Download(url, checksums))
        monkeypatch.setitem(DOWNLOADS, "fashion_mnist", Download(url, checksums[::-1]))
        assert_complete(hs.read_data("mnist"))
        with pytest.raises(hs.InputError, match="checksum"):
            hs.read_data("fashion_mnist")
        server.shutdown()
    assert_complete(hs.read_data("mnist"))
    with pytest.raises(hs.InputError, match=f"put train-images.* into {tmp_path}/home/fashion_mnist"):
        hs.read_data("fashion_mnist")


@pytest.mark.slow
def test_a_tensorflow_datasets_set(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setenv("HSRBM_DATA", str(tmp_path / "home"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    class TinyImages(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Tensor(shape=(4, 5, 1), dtype=np.uint8),
                "label": tfds.features.ClassLabel(names=list("abc")),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {"train": self._generate_examples(6), "test": self._generate_examples(2)}

        def _generate_examples(self, count):
            return ((row, {"image": IMAGES[row, ..., None], "label": int(LABELS[row])}) for row in range(count))

    dataset = hs.read_data("tfds:tiny_images")
    assert (dataset.image_shape, len(dataset.test)) == ((4, 5), 2)
    assert sorted(zip(dataset.inputs.tolist(), dataset.labels)) == sorted(zip(ROWS.tolist(), "abcabc"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "label", "shape", "classes", "visible"),
    [
        ("mnist", None, (60_000, 784), 10, "bernoulli"),
        ("reference/randomly_binarized_mnist.mat", None, (60_000, 784), 0, "bernoulli"),
        ("faces/olivetti_64.npz", None, (400, 4096), 40, "gaussian"),
        ("faces/cmu_faces.npz", "pose", (624, 3840), 4, "gaussian"),
        ("density/mushrooms.train.data", None, (2000, 112), 0, "bernoulli"),
        ("density/nltcs.test.data", None, (3236, 16), 0, "bernoulli"),
        ("user_files/805_SNP_1000G_real.hapt.zip", None, (5008, 805), 0, "bernoulli"),
        ("user_files/optdigits.tra", "-1", (3823, 64), 10, "binomial"),
        ("user_files/iris.data", None, (150, 4), 3, "gaussian"),
        ("user_files/heart_scale", None, (270, 13), 2, "gaussian"),
    ],
)
def test_public_files_load_without_conversion(shared_data, name, label, shape, classes, visible):
    dataset = hs.read_data(shared_data / name, hs.ReadOptions(label))
    assert dataset.inputs.shape == shape
    assert (0 if dataset.labels is None else len(set(dataset.labels))) == classes
    assert choose_visible(dataset.inputs) == visible
