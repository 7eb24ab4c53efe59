"""One dataset, written in each published label format and directory layout, must yield the same labels."""

import json

import pytest
from PIL import Image

from facespace.app.imaging.decode import read_grey_image
from facespace.core.errors import InvalidTrainingDataError
from facespace.models.training.formats.reader import read_dataset_labels

# Both images are 200x100 px. a.jpg has two faces, of which the first has keypoints, and b.jpg has none.
EXPECTED_BOXES = [("a.jpg", (20 + 10j, 60 + 60j)), ("a.jpg", (100 + 40j, 120 + 70j)), ("b.jpg", None)]
EXPECTED_LANDMARKS = (30 + 30j, 50 + 30j, 40 + 40j, 40 + 50j)
KEYPOINTS = "30 30 0 50 30 0 40 40 1 34 50 0 46 50 0"
NO_KEYPOINTS = " ".join(["-1.0"] * 15)
WIDER = "0--Parade/a.jpg\n2\n20 10 40 50 0 0 0 0 0 0 \n100 40 20 30 2 0 0 1 0 0 \n0--Parade/b.jpg\n0\n" + "0 " * 10
RETINAFACE = f"# a.jpg\n20 10 40 50 {KEYPOINTS} 0.8\n100 40 20 30 {NO_KEYPOINTS} 0.2\n# b.jpg\n"
SCRFD = f"# a.jpg 200 100\n20 10 60 60 {KEYPOINTS}\n100 40 120 70 {NO_KEYPOINTS}\n5 5 5 9\n# b.jpg 200 100\n"
YOLO = "0 0.2 0.35 0.2 0.5\n0 0.55 0.55 0.1 0.3\n"
YOLO_POSE = "0 0.2 0.35 0.2 0.5 .15 .3 2 .25 .3 2 .2 .4 1 .17 .5 2 .23 .5 2\n0 0.55 0.55 0.1 0.3" + " 0" * 15
YOLO_FACE = "0 0.2 0.35 0.2 0.5 .15 .3 .25 .3 .2 .4 .17 .5 .23 .5\n0 0.55 0.55 0.1 0.3" + " -1" * 10


def make_voc(filename, *objects):
    elements = [
        f"<object><name>{name}</name><part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part><bndbox>"
        f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for name, left, top, right, bottom in objects
    ]
    size = "<size><width>200</width><height>100</height></size>"
    return f"<annotation><filename>{filename}</filename>{size}{''.join(elements)}</annotation>"


def make_coco(*extra_annotations):
    """The keypoints are not in the usual order, and `left` is the subject's left."""
    names = ["nose", "left_eye", "right_eye", "left_mouth", "right_mouth"]
    keypoints = [40, 40, 2, 50, 30, 2, 30, 30, 2, 46, 50, 1, 34, 50, 2]
    images = [{"id": index, "file_name": f"{stem}.jpg", "width": 200, "height": 100} for index, stem in enumerate("ab")]
    annotations = [
        {"image_id": 0, "category_id": 7, "bbox": [20, 10, 40, 50], "keypoints": keypoints},
        {"image_id": 1, "category_id": 1, "bbox": [0, 0, 90, 90], "iscrowd": 0},
        {"image_id": 0, "category_id": 7, "bbox": [100, 40, 20, 30], "keypoints": [0] * 15},
        *extra_annotations,
    ]
    categories = [{"id": 1, "name": "person"}, {"id": 7, "name": "face", "keypoints": names}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


VOC = make_voc("renamed.jpg", ("with_mask", 21, 11, 60, 60), ("dog", 1, 1, 9, 9), ("without_mask", 101, 41, 120, 70))
# Each layout is the image directory, the label files, the path that is passed, and whether there are keypoints.
LAYOUTS = {
    "wider": ("WIDER_val/images/0--Parade", {"wider_face_split/wider_face_val_bbx_gt.txt": WIDER}, ".", False),
    "retinaface": ("images", {"label.txt": RETINAFACE}, ".", True),
    "scrfd": (".", {"labelv2.txt": SCRFD}, "labelv2.txt", True),
    "coco": ("val2017", {"annotations/instances_val2017.json": make_coco()}, ".", True),
    "coco beside images": (".", {"_annotations.coco.json": make_coco()}, "_annotations.coco.json", True),
    "voc": ("JPEGImages", {"Annotations/a.xml": VOC, "Annotations/2.xml": make_voc("C:\\b.jpg")}, ".", False),
    "voc beside images": (".", {"a.xml": VOC, "b.xml": make_voc("b.jpg"), "._a.xml": "\0"}, ".", False),
    "yolo beside images": (".", {"a.txt": YOLO, "b.txt": "", "classes.txt": "head"}, ".", False),
    "yolo pose": ("images/train", {"labels/train/a.txt": YOLO_POSE}, "images/train", True),
    "yolo face": ("images", {"labels/a.txt": YOLO_FACE}, ".", True),
    "yolo classes": (
        "train/images",
        {"train/labels/a.txt": YOLO + "1 .5 .5 .9 .9", "data.yaml": "names: [Face, person]"},
        "train",
        False,
    ),
}


@pytest.fixture
def read_dataset(tmp_path):
    def read_dataset(image_directory, files, relative_path=".", encoding="utf-8", newline=None):
        (tmp_path / image_directory).mkdir(parents=True, exist_ok=True)
        for name in ("a.jpg", "b.jpg"):
            Image.new("L", (200, 100)).save(tmp_path / image_directory / name)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding, newline=newline)
        labels = read_dataset_labels(tmp_path / relative_path, read_grey_image)
        return sorted(labels, key=lambda label: label.image_path.name)

    return read_dataset


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_format_yields_same_labels(read_dataset, layout, encoding, newline):
    *arguments, has_keypoints = LAYOUTS[layout]
    labels = read_dataset(*arguments, encoding, newline)
    assert [label.image_path.name for label in labels] == [name for name, _ in EXPECTED_BOXES]
    assert [label.box for label in labels] == [box and pytest.approx(box) for _, box in EXPECTED_BOXES]
    assert labels[0].landmarks == (pytest.approx(EXPECTED_LANDMARKS) if has_keypoints else None)
    assert labels[0].mouth_corners == (pytest.approx((34 + 50j, 46 + 50j)) if has_keypoints else None)
    assert labels[1].landmarks is None


def test_missing_images_are_skipped_and_counted(read_dataset, capsys):
    assert len(read_dataset(".", {"label.txt": f"# c.jpg\n1 1 9 9\n{RETINAFACE}"})) == 3
    assert "skipped 1 of 3 images" in capsys.readouterr().err


def test_image_with_crowd_of_unlabelled_faces_is_skipped(read_dataset):
    crowd = {"image_id": 1, "category_id": 7, "bbox": [0, 0, 90, 90], "iscrowd": 1}
    assert {label.image_path.name for label in read_dataset(".", {"faces.json": make_coco(crowd)})} == {"a.jpg"}


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({}, "has no labels.csv"),
        ({"train.json": make_coco(), "val.json": make_coco()}, "has 2 label files; pass one"),
        ({"faces.json": "[]"}, "invalid COCO JSON at the top level"),
        ({"faces.json": make_coco({"image_id": 0, "category_id": 7, "bbox": [1]})}, r"annotations\.3\.bbox"),
        ({"faces.json": make_coco({"image_id": 9, "category_id": 7, "bbox": [1] * 4})}, "image_id .* not defined"),
        ({"labelv2.txt": SCRFD.replace("200 100", "100 200")}, "is 200x100 px as displayed, but .* 100x200"),
        ({"labelv2.txt": SCRFD.replace("5 5 5 9", "5 5 5")}, "line 4: the line has 3 numbers"),
        ({"label.txt": "# a.jpg\n1 1 nan 9"}, "line 2: expected finite numbers"),
        ({"label.txt": "# c.jpg\n1 1 9 9"}, "none of the images .* 'c.jpg'"),
        ({"wider_face_val_bbx_gt.txt": "a.jpg\n2\n1 1 9 9"}, "line 2: the face count is 2"),
        ({"a.xml": VOC[:-5]}, r"a\.xml: unclosed token"),
        ({"a.xml": VOC.replace("<ymax>60</ymax>", "")}, "has no <bndbox>"),
        ({"a.txt": "0 40 35 40 50"}, "line 1: .* expected fractions"),
        ({"a.txt": "0 .1 .1 .2 .1 .2 .2 .1 .2"}, "line 1: the line has 9 numbers"),
        ({"a.txt": YOLO + "1 .5 .5 .9 .9"}, "has the classes 0, 1"),
        ({"a.txt": YOLO, "data.yaml": "names: ["}, r"data\.yaml: while parsing"),
    ],
)
def test_invalid_labels_are_rejected_with_cause(read_dataset, files, expected_message):
    with pytest.raises(InvalidTrainingDataError, match=expected_message):
        read_dataset(".", files)


def test_yolo_splits_are_not_mixed(read_dataset):
    read_dataset("images/train", {"labels/train/a.txt": YOLO})
    with pytest.raises(InvalidTrainingDataError, match="has the splits train, val"):
        read_dataset("images/val", {"labels/val/a.txt": YOLO})
