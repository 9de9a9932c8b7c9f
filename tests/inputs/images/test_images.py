import io

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import stripes, write_image_folder

from treetune.inputs.errors import InputError
from treetune.inputs.images.pixels import UnreadableImageError, decode, peek_shape
from treetune.inputs.preparing.images.image_data import prepare_images

GREY = np.tile(np.linspace(0, 255, 16).astype(np.uint8), (16, 1))


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(encoded(Image.fromarray(GREY).convert(mode), "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA")),
        encoded(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
        encoded(Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),
        encoded(Image.fromarray(GREY.astype(np.float32) / 255), "TIFF"),
        encoded(Image.fromarray(GREY).resize((64, 32), Image.Resampling.NEAREST), "JPEG", quality=100),
    ],
    ids=["grey", "grey-alpha", "palette", "rgb", "rgba", "cmyk", "16-bit", "float", "larger"],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_and_size_decodes_alike(content, channels):
    pixels = decode(content, (channels, 16, 16))
    assert (pixels.shape, pixels.dtype) == ((16, 16, channels), np.uint8)
    assert np.abs(pixels.astype(int) - GREY[..., None]).max() <= 3


def test_transparency_is_white():
    assert (decode(encoded(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG"), (3, 4, 4)) == 255).all()


def test_a_rotated_photo_is_turned_upright():
    upright = Image.fromarray(GREY[:8])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = encoded(upright.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=100)
    assert peek_shape(content) == (1, 8, 16)
    assert np.abs(decode(content, (1, 8, 16))[..., 0].astype(int) - GREY[:8]).max() <= 3


def test_an_image_cut_short_is_unreadable():
    content = encoded(Image.fromarray(stripes(1, side=64)[0][0]), "JPEG")
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode(content[: len(content) // 2], (3, 8, 8))


def test_class_folders_are_read_as_uint8_and_unreadable_files_are_listed(tmp_path):
    write_image_folder(tmp_path / "train", 30)
    write_image_folder(tmp_path / "test", 6)
    (tmp_path / "train/down/bad.jpg").write_bytes(b"text")
    (tmp_path / "train/down/._000.png").write_bytes(b"macOS")
    (tmp_path / "train/down/notes.txt").write_text("text")
    data = prepare_images(tmp_path)
    assert data.schema.target.labels == ("across", "down", "plain")
    assert (data.dataset.examples.x.shape, data.dataset.examples.x.dtype) == ((30, 16, 16, 3), np.uint8)
    np.testing.assert_array_equal(data.dataset.examples.x[data.dataset.examples.y == 1], stripes(30)[0][2::3])
    assert len(data.test.y) == 6
    assert len(data.warnings) == 1
    assert "bad.jpg (it is not an image" in data.warnings[0]


def test_mixed_sizes_become_one_square(tmp_path):
    write_image_folder(tmp_path, 30)
    Image.new("L", (300, 40)).save(tmp_path / "plain/wide.jpg")
    assert prepare_images(tmp_path).schema.shape == (3, 16, 16)
    assert prepare_images(tmp_path, side=8).dataset.examples.x.shape == (31, 8, 8, 3)


@pytest.mark.parametrize(
    "change",
    [lambda x, y: (x, y), lambda x, y: (x / 255, y[:, None]), lambda x, y: (x.transpose(0, 3, 1, 2), np.eye(3)[y])],
    ids=["plain", "fractions", "channels-first-one-hot"],
)
def test_archives_in_common_layouts_read_alike(change, tmp_path):
    x, y = stripes(30)
    saved_x, saved_y = change(x, y)
    np.savez(tmp_path / "set.npz", x_train=saved_x, y_train=saved_y, x_test=saved_x[:5], y_test=saved_y[:5])
    data = prepare_images(tmp_path / "set.npz")
    assert data.schema.target.labels == (0, 1, 2)
    np.testing.assert_array_equal(data.dataset.examples.x, x)
    np.testing.assert_array_equal(data.test.y, y[:5])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": stripes()[0]}, "must hold x_train and y_train"),
        ({"x_train": stripes()[0], "y_train": stripes()[1][:5]}, "holds 120 images"),
        ({"x_train": np.zeros((20, 64)), "y_train": np.arange(20)}, r"\[N, height, width\]"),
        ({"x_train": stripes()[0] - 128.0, "y_train": stripes()[1]}, "from 0 to 255"),
        ({"x_train": stripes()[0], "y_train": stripes()[1].astype(object)}, "plain arrays"),
    ],
)
def test_a_bad_archive_is_refused_and_never_unpickled(arrays, message, tmp_path):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        prepare_images(tmp_path / "set.npz")


def test_images_outside_class_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="no images in class folders"):
        prepare_images(write_image_folder(tmp_path, 30) / "plain")
