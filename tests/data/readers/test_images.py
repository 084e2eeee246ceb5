import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import hsrbm_jax as hs

IMAGES = np.random.default_rng(0).integers(4, 199, (4, 3, 5), np.uint8)


def write_images(directory, names, images=IMAGES, image_format=None):
    for name, image in zip(names, images):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / name, image_format)


@pytest.mark.parametrize(
    ("suffix", "images"),
    [
        ("tif", (IMAGES / 199).astype(np.float32)),
        ("tif", IMAGES.astype(np.int32) * 1000 - 65536),
        ("tif", IMAGES.astype(">u2")),
        ("png", IMAGES.astype(np.uint16)),
        ("pgm", IMAGES.astype(np.uint16) * 300),
    ],
)
def test_pixels_keep_their_stored_values(tmp_path, suffix, images):
    write_images(tmp_path, [f"{index}.{suffix}" for index in range(4)], images)
    assert_array_equal(hs.read_data(tmp_path).inputs, images.reshape(4, -1))


@pytest.mark.parametrize("has_alpha", [False, True])
def test_16_bit_colour_keeps_its_stored_values(tmp_path, has_alpha):
    def pack_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    image = np.random.default_rng(0).integers(0, 4096, (3, 5, 3))
    samples = np.dstack([image, *[np.full((3, 5), 65535)] * has_alpha]).astype(">u2")
    header = b"IHDR" + struct.pack(">2I5B", 5, 3, 16, 6 if has_alpha else 2, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in samples))
    (tmp_path / "0.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(pack_chunk, (header, data, b"IEND"))))
    assert_array_equal(hs.read_data(tmp_path).inputs, image.reshape(1, -1))


def test_mixed_bit_depths_share_one_scale_or_are_rejected(tmp_path):
    write_images(tmp_path, ["0.png", "1.png"], [IMAGES[0], IMAGES[1].astype(np.uint16)])
    assert_array_equal(hs.read_data(tmp_path).inputs, IMAGES[:2].reshape(2, -1) * [[257], [1]])
    write_images(tmp_path, ["2.tif"], IMAGES.astype(np.float32))
    with pytest.raises(hs.InputError, match=r"2\.tif has float32 pixels"):
        hs.read_data(tmp_path)


@pytest.mark.parametrize("wrapper", ["", "faces/faces/"])
def test_split_directories_are_not_classes(tmp_path, wrapper):
    names = ["training_set/a/0.png", "training_set/b/0.png", "test_set/a/0.png", "test_set/b/0.png"]
    write_images(tmp_path, [wrapper + name for name in names])
    dataset = hs.read_data(tmp_path)
    assert dataset.labels.tolist() == dataset.test.labels.tolist() == ["a", "b"]
    assert_array_equal(np.r_[dataset.inputs, dataset.test.inputs], IMAGES.reshape(4, -1))


def test_every_class_and_image_is_found(tmp_path):
    classes = tmp_path / "data" / "vehicles"
    write_images(classes, ["car/0.happy", "train/0", "train/1.jfif"], image_format="GIF")
    write_images(tmp_path, ["elsewhere/0.png"], IMAGES[3:])
    (classes / "van").symlink_to(tmp_path / "elsewhere")
    (classes / "car" / "cycle").symlink_to(classes)
    (classes / "README").write_text("P1 and P2 are the cameras")
    dataset = hs.read_data(tmp_path / "data")
    assert dataset.labels.tolist() == ["car", "train", "train", "van"]
    assert_array_equal(dataset.inputs, IMAGES.reshape(4, -1))


def write_frames(path, images=IMAGES, **options):
    first, *others = map(Image.fromarray, images)
    first.save(path, save_all=True, append_images=others, **options)


@pytest.mark.parametrize(
    ("name", "images"), [("a.tif", IMAGES), ("a.tiff", IMAGES * np.uint16(300)), ("a.gif", IMAGES)]
)
def test_frames_of_a_single_file_are_rows(tmp_path, name, images):
    write_frames(tmp_path / name, images)
    for source in (tmp_path, tmp_path / name):
        dataset = hs.read_data(source)
        assert_array_equal(dataset.inputs, images.reshape(4, -1))
        assert dataset.image_shape == (3, 5)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_multi_frame_file_among_other_images_is_rejected(tmp_path, suffix):
    write_images(tmp_path, ["0.png"])
    write_frames(tmp_path / f"stack.{suffix}")
    with pytest.raises(hs.InputError, match=rf"stack\.{suffix} has 4 frames"):
        hs.read_data(tmp_path)


def test_frames_of_different_sizes_are_rejected(tmp_path):
    write_frames(tmp_path / "stack.tif", [IMAGES[0], IMAGES[1, :2]])
    with pytest.raises(hs.InputError, match="frame 1 is 5 × 2 but frame 0 is 5 × 3"):
        hs.read_data(tmp_path / "stack.tif")


def test_embedded_previews_are_not_frames(tmp_path):
    preview, page = Image.fromarray(IMAGES[1, :2]), Image.fromarray(IMAGES[0])
    page.encoderinfo = {"tiffinfo": {254: 0}}
    preview.save(tmp_path / "0.tif", save_all=True, append_images=[page], tiffinfo={254: 1})
    write_frames(tmp_path / "1.jpg", IMAGES[:2], format="MPO")
    inputs = hs.read_data(tmp_path).inputs
    assert len(inputs) == 2
    assert_array_equal(inputs[0], IMAGES[0].ravel())
