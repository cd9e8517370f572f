import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from fedquorum.errors import InputError
from fedquorum.learning.inference import prepare
from tests.support.tasks import contents, everything, parts, score, task_of, trained

LABELS = np.arange(60) % 3
VALUES = np.random.default_rng(0).normal(size=(60, 4)) + LABELS[:, None]


@pytest.fixture
def load(tmp_path):
    def load(settings=None, **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return task_of(name="npz", path=tmp_path / "data.npz", **settings or {})

    return load


@pytest.mark.parametrize(
    ("shape", "model", "channels"),
    [
        ((3, 50, 50), None, 3),
        ((37, 21, 2), "cnn", 2),
        ((20, 3), "cnn", 3),
        ((6, 6), None, 1),
        ((2, 3, 4, 5), None, 2),
        ((), None, 1),
    ],
)
def test_any_shape_is_learnt(load, shape, model, channels):
    noise = np.random.default_rng(0).normal(size=(*shape, 60))
    values = np.moveaxis(1e6 + noise + 9 * LABELS, -1, 0)
    task = load({"model": model}, x=values, y=LABELS)
    assert len(task.description["inputs"]["scaling"]["mean"]) == channels
    assert score(task, trained(task, 60)) > 0.9
    if shape:
        inputs = prepare(values[task.test().rows], task.description)
        assert torch.equal(inputs, everything(task.test())[0])


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": VALUES, "label": LABELS.astype(float), "names": np.array(["a"])},
        {"arr_0": np.asfortranarray(VALUES).astype(">f8"), "arr_1": LABELS[:, None]},
        {"windows": VALUES, "labels": np.eye(3)[LABELS]},
        {"x": VALUES, "y": LABELS.astype("S")},
    ],
)
def test_usual_names_and_forms_give_the_same_task(load, arrays):
    assert contents(load(**arrays)) == contents(load(x=VALUES, y=LABELS))


def test_an_archives_own_parts_are_kept(load):
    pixels = np.arange(60 * 16, dtype=np.uint8).reshape(60, 4, 4)
    cuts = {"train": slice(40), "val": slice(40, 45), "test": slice(45, 60)}
    arrays = {f"{part}_images": pixels[cut] for part, cut in cuts.items()}
    task = load(**arrays, **{f"y_{part}": LABELS[cut] for part, cut in cuts.items()})
    assert list(map(len, parts(task))) == [10, 10, 10, 10, 5, 15]
    expected = (pixels[45:] - pixels[:40].mean()) / pixels[:40].std()
    assert np.allclose(everything(task.test())[0], expected, atol=1e-5)


def test_several_targets_are_a_regression(load):
    task = load(x=VALUES, y=VALUES[:, :2] * [1, 1e5])
    assert task.classes is None and task.test().targets.shape == (12, 2)
    assert score(task, trained(task)) > 0.9


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": VALUES, "b": LABELS}, "holds a, b, but"),
        ({"x": VALUES, "y": LABELS[1:]}, r"shape \(60, 4\) and labels of \(59,\)"),
        ({"x": VALUES.astype(object), "y": LABELS}, "no .npz archive of numbers"),
        ({"x": VALUES, "y": np.where(LABELS == 2, np.nan, 1)}, "sample 2 has no usable label"),
        ({"x": np.where(LABELS[:, None], np.inf, VALUES), "y": LABELS}, "sample 1 is beyond"),
        ({"x": VALUES, "y": LABELS, "x_test": VALUES[:, 1:], "y_test": LABELS}, r"shape \(3,\)"),
    ],
)
def test_a_faulty_archive_is_named(load, arrays, message):
    with pytest.raises(InputError, match=f"data.npz.*{message}"):
        load(**arrays)


def write_images(root, classes=("cat", "dog"), count=15, save=Image.Image.save):
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = np.full((8, 8), 100 * number + index, np.uint8)
            pixels[:4] += 50
            save(Image.fromarray(pixels).convert("RGB"), root / name / f"{index:02}.png")
    return root


def save_sideways(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(path, exif=exif)


SAVERS = {
    "grey": lambda image, path: image.convert("L").save(path),
    "alpha": lambda image, path: image.convert("RGBA").save(path),
    "palette": lambda image, path: image.quantize().save(path.with_suffix(".GIF")),
    "cmyk": lambda image, path: image.convert("CMYK").save(path.with_suffix(".tif")),
    "16 bits": lambda image, path: Image.fromarray(np.uint16(image)[..., 0] * 257).save(path),
    "sideways": save_sideways,
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_image_modes_give_the_same_task(tmp_path, save):
    clean = task_of(name="image-folder", path=write_images(tmp_path / "clean"))
    other = task_of(name="image-folder", path=write_images(tmp_path / "other", save=save))
    assert contents(other) == contents(clean)


def test_stray_files_change_nothing_and_broken_images_are_named(tmp_path):
    clean = task_of(name="image-folder", path=write_images(tmp_path))
    for name in ("cat/Thumbs.db", "cat/._00.png", "notes/read.txt", "cover.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("no image")
    for name in ("__MACOSX", "dog/.ipynb_checkpoints"):
        shutil.copytree(tmp_path / "cat", tmp_path / name)
    assert contents(task_of(name="image-folder", path=tmp_path)) == contents(clean)

    (tmp_path / "dog/03.png").write_bytes((tmp_path / "dog/03.png").read_bytes()[:50])
    with pytest.raises(InputError, match=r"cannot read the image .*03\.png"):
        task_of(name="image-folder", path=tmp_path)
    with pytest.raises(InputError, match="needs a folder of images for each class"):
        task_of(name="image-folder", path=tmp_path / "cat")


def test_train_and_test_folders_of_mixed_sizes(tmp_path):
    write_images(tmp_path / "unpacked" / "Train", ("10", "9"))
    test = write_images(tmp_path / "unpacked" / "test", ("9",), 3)
    Image.new("RGB", (300, 20)).save(test / "9" / "wide.jpg")
    task = task_of(name="image-folder", path=tmp_path)
    assert task.description["targets"]["classes"] == ["9", "10"]
    inputs, targets = everything(task.test())
    assert inputs.shape == (4, 3, 8, 8) and targets.tolist() == [0] * 4
    assert torch.equal(prepare(sorted(test.glob("9/*")), task.description), inputs)


def test_a_party_reads_its_images_by_the_shared_description(tmp_path):
    paths = [write_images(tmp_path / "a"), write_images(tmp_path / "b", ("Dog",))]
    task = task_of(name="image-folder", paths=paths, image_size=12)
    party = task_of(task.description, 1, name="image-folder", path=paths[1], nodes=2)
    assert set(party.shard(1).targets.tolist()) == set(task.shard(1).targets.tolist()) == {1}
    assert torch.equal(
        party.test().fetch(torch.arange(15)), task.test().fetch(torch.arange(30, 45))
    )


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("npz", np.nan, "every value of its samples is NaN"),
        ("npz", 1.5, "have identical inputs"),
        ("csv", np.nan, "the others are empty or NaN"),
        ("csv", 1.5, "have identical inputs"),
    ],
)
def test_inputs_that_say_nothing_are_refused_with_the_cause(tmp_path, name, value, cause):
    labels = np.arange(200) % 2
    np.savez(tmp_path / "own.npz", x=np.full((200, 2), value), y=labels)
    (tmp_path / "own.csv").write_text("a,label\n" + "".join(f"{value},{y}\n" for y in labels))
    with pytest.raises(InputError, match=cause):
        task_of(name=name, path=tmp_path / f"own.{name}")
