import json

import cv2
import numpy as np
import PIL.Image
import pytest

from edgeface import DataError
from edgeface.evaluation.classes import parse_classes, resolve_classes
from edgeface.evaluation.datasets import read_dataset

WIDTH, HEIGHT = 200, 100


def voc(boxes, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object>\n<name>face</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for a, b, c, d in boxes
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>"


def label_files(form, labels):
    """Each form's files, as text, for {stem: boxes}."""
    if form == "voc":
        return {f"Annotations/{stem}.xml": voc(boxes) for stem, boxes in labels.items()}
    if form == "yolo":
        files = {"classes.txt": "face\n"}
        for stem, boxes in labels.items():
            rows = [
                ((a + c) / 2 / WIDTH, (b + d) / 2 / HEIGHT, (c - a) / WIDTH, (d - b) / HEIGHT) for a, b, c, d in boxes
            ]
            files[f"labels/{stem}.txt"] = "".join("0 {} {} {} {}\n".format(*row) for row in rows)
        return files
    sized = {stem: [[a, b, c - a, d - b] for a, b, c, d in boxes] for stem, boxes in labels.items()}
    if form == "wider":
        blocks = (
            f"images\\{stem}.jpg\n{len(rows)}\n"
            + "".join("{} {} {} {} 0 0 0 0 0 0 \n".format(*r) for r in rows or [[0] * 4])
            for stem, rows in sized.items()
        )
        return {"wider_face_train_bbx_gt.txt": "".join(blocks)}
    document = {
        "images": [{"id": stem, "file_name": f"{stem}.jpg"} for stem in labels],
        "categories": [{"id": 7, "name": "face"}],
        "annotations": [
            {"image_id": stem, "category_id": 7, "bbox": row} for stem, rows in sized.items() for row in rows
        ],
    }
    return {"instances.json": json.dumps(document, indent=1, ensure_ascii=False)}


def write_set(root, stems, files, encoding="utf-8", newline="\n"):
    (root / "images").mkdir(parents=True)
    for stem in stems:
        (root / "images" / f"{stem}.JPG").write_bytes(cv2.imencode(".jpg", np.zeros((HEIGHT, WIDTH), np.uint8))[1])
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(text.replace("\n", newline).encode(encoding))
    return root


@pytest.mark.parametrize("form", ["voc", "yolo", "wider", "coco"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n")])
def test_random_labels_survive_a_round_trip(tmp_path, form, encoding, newline):
    rng = np.random.default_rng(0)
    labels = {}
    for stem in ["a", "a.rf.0", "é 照片", *map(str, range(12))]:
        corners = rng.integers(0, 50, (rng.integers(4), 2))
        labels[stem] = np.hstack([corners, corners + rng.integers(1, 50, corners.shape)]).tolist()
    dataset = read_dataset(write_set(tmp_path, labels, label_files(form, labels), encoding, newline))
    assert dataset.form == form and len(dataset.pictures) == len(labels)
    for picture in dataset.pictures:
        np.testing.assert_allclose(picture.boxes, np.reshape(labels[picture.path.stem], (-1, 4)), atol=1e-3)
        assert all(label.name == "face" and not label.ignored for label in picture.labels)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 .5 .5 .1 .1\n\n0 .5 .5 x .1", "a.txt, line 3"),
        ("a.txt", "0 0,5 0,5 0,1 0,1", "decimal point"),
        ("a.txt", "0 50 50 10 10", "from 0 to 1"),
        ("a.txt", "0 .5 .5 nan .1", "line 1"),
        ("a.xml", "<annotation>\n<object></annotation>", "a.xml, line 2"),
        ("a.xml", voc([(1, 2, "three", 4)]), "a.xml, object 1"),
        ("x_bbx_gt.txt", "a.jpg\n2\n1 2 3 4\nb.jpg\n0", "line 4"),
        ("x_bbx_gt.txt", "a.jpg\n3\n1 2 3 4", "line 2: the file ends"),
        ("x_bbx_gt.txt", "b.jpg\n0", "none of the pictures"),
        ("a.txt", "# PASCAL Annotation\nBounding box for object 1 : (1, 2) - (x, 4)", "a.txt, line 2"),
        ("a.txt", "% bbGt version=3\nperson 1 2 3", "a.txt, line 2"),
        ("x.json", '{\n"images": [,]}', "x.json, line 2"),
        ("x.json", '{"images": [], "categories": [], "annotations": [{"image_id": 3}]}', "annotation 1"),
    ],
)
def test_a_broken_label_file_is_named_with_its_line(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        read_dataset(write_set(tmp_path, ["a"], {name: text}))


def test_voc_pictures_without_labels_are_empty_only_among_negatives(tmp_path, caplog):
    write_set(tmp_path, ["a", "forgotten", "street"], {"a.xml": voc([(1, 2, 3, 4)])})
    (tmp_path / "negatives").mkdir()
    (tmp_path / "images/street.JPG").rename(tmp_path / "negatives/street.JPG")
    assert [(p.path.stem, len(p.labels)) for p in read_dataset(tmp_path).pictures] == [("a", 1), ("street", 0)]
    assert "forgotten" in caplog.text


@pytest.mark.parametrize("orientation", [6, 8])
def test_voc_labels_follow_a_photo_that_exif_turns(tmp_path, orientation):
    stored, exif = np.zeros((HEIGHT, WIDTH), np.uint8), PIL.Image.Exif()
    stored[10:30, 120:180], exif[0x0112] = 255, orientation
    PIL.Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    rows, columns = np.nonzero(cv2.imread(str(tmp_path / "a.jpg"))[..., 0] > 128)
    upright = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    for text in (voc([(120, 10, 180, 30)]), voc([upright], (HEIGHT, WIDTH))):
        (tmp_path / "a.xml").write_text(text)
        assert read_dataset(tmp_path).pictures[0].boxes.tolist() == [upright]


INRIA = """# PASCAL Annotation Version 1.00

Image filename : "Test/pos/a.png"
Database : "The INRIA Rhône-Alpes Annotated Person Database"
Center point on object 1 "PASperson" (X, Y) : (22, 9)
Bounding box for object 1 "PASperson" (Xmin, Ymin) - (Xmax, Ymax) : (10, 5) - (40, 95)
Bounding box for object 2 "PASperson" (Xmin, Ymin) - (Xmax, Ymax) : (100, 6) - (130, 90)
"""


@pytest.mark.parametrize(("encoding", "newline"), [("latin-1", "\n"), ("utf-8-sig", "\r\n")])
def test_inrias_own_annotations(tmp_path, encoding, newline):
    write_set(tmp_path, ["a", "street"], {"annotations/a.txt": INRIA}, encoding, newline)
    (tmp_path / "neg").mkdir()
    (tmp_path / "images/street.JPG").rename(tmp_path / "neg/street.JPG")
    people, empty = read_dataset(tmp_path).pictures
    assert people.boxes.tolist() == [[10, 5, 40, 95], [100, 6, 130, 90]] and not empty.labels
    assert {label.name for label in people.labels} == {"person"}


def test_caltechs_reasonable_filter(tmp_path):
    rows = {
        "person 50 20 30 50 0 0 0 0 0 0 0": False,
        "person 50 20 30 49 0 0 0 0 0 0 0": True,
        "person 50 20 30 100 1 50 20 30 65 0 0": False,
        "person 50 20 30 100 1 50 20 30 64 0 0": True,
        "person 50 20 30 100 1 50 20 30 100 0 0": True,
        "person 4 20 30 100 0 0 0 0 0 0 0": True,
        "person 50 20 30 100 0 0 0 0 0 1 0": True,
    }
    text = "\n".join(["% bbGt version=3", *rows, "people 50 20 90 100 0 0 0 0 0 0 0"])
    dataset = read_dataset(write_set(tmp_path, ["a", "b"], {"a.txt": "", "b.txt": text}))
    *people, crowd = dataset.pictures[1].labels
    assert dataset.form == "caltech" and crowd.name == "ignore"
    assert [label.ignored for label in people] == list(rows.values())


def test_class_names():
    names = ["With_Mask", "no-mask", "0", "dog"]
    meanings = resolve_classes(names, parse_classes("0=face, *=background"), "the set")
    assert [meanings[name] for name in names] == ["masked", "bare", "face", "background"]
    with pytest.raises(DataError, match="unknown: 0, dog"):
        resolve_classes(names, {}, "the set")
