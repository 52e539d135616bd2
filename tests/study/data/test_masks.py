"""Masks as people have them: each form gives the clean file's mask, or a stop that names the cause."""

import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from analysis.masks.overlap import connected_parts, dice
from search_spaces.common.errors import InputError
from search_spaces.loading import load_spec
from study.data import loading
from tests.support.masks import disc, save, scene
from tests.support.volume_files import dicom_slice

ROWS, SHAPE = 12, (48, 64)
SCENES = [scene(np.random.default_rng(row), SHAPE, (6, 12), 2, 10) for row in range(ROWS)]
LABELS = np.stack([labels for _, labels in SCENES])
ONE, TWO = (LABELS == 1)[:, None], np.stack([LABELS == 1, LABELS == 2], axis=1)


@pytest.fixture
def folder(tmp_path):
    for row, (image, _) in enumerate(SCENES):
        save(image, tmp_path / f"images/{row}.png")
    return tmp_path


def write(folder, draw, name="masks/{}.png", rows=range(ROWS), **options):
    for row in rows:
        save(draw(LABELS[row]), folder / name.format(row), **options)


def white(labels):
    return 255 * (labels == 1).astype(np.uint8)


def values(*codes):
    return lambda labels: np.array(codes, np.uint8 if np.max(codes) < 256 else np.uint16)[labels]


def load(folder, images="images", masks="masks", **keys):
    data = {"task": "segmentation", "images": images, "masks": masks, "size": 16} | keys
    return loading.of_spec(load_spec({"data": data}, data=folder))


def read(folder, **keys):
    """(rows, readers, structures, height, width), in the order of the scenes."""
    data = load(folder, **keys)
    order = np.argsort([int(re.findall(r"\d+", name)[0]) for name in data.ids])
    return np.stack([data.masks.truths[row] for row in order])


def paletted(colours, shuffle=False):
    def draw(labels):
        order = np.random.default_rng(labels.sum()).permutation(3) if shuffle else np.arange(3)
        picture = Image.fromarray(np.argsort(order).astype(np.uint8)[labels])
        picture.putpalette(np.array(colours)[order].ravel().tolist())
        return picture

    return draw


def painted(labels):
    return np.dstack([np.zeros((*labels.shape, 3), np.uint8), white(labels)])


COLOURS = [(0, 0, 0), (0, 128, 0), (128, 0, 0)]
EXACT = {
    "0 and 1": (values(0, 1, 0), ONE),
    "0 and 255": (white, ONE),
    "one bit": (lambda labels: labels == 1, ONE),
    "16 bits": (values(0, 65535, 0), ONE),
    "floats": (lambda labels: (labels == 1).astype(np.float32), ONE),
    "white in RGB": (lambda labels: np.dstack([white(labels)] * 3), ONE),
    "black paint on nothing": (painted, ONE),
    "gaps in the labels": (values(0, 3, 7), TWO),
    "two greys": (values(0, 128, 255), TWO),
    "colours": (lambda labels: np.array(COLOURS, np.uint8)[labels], TWO),
    "a palette": (paletted(COLOURS), TWO),
    "a palette whose colours are one grey": (paletted([(0, 0, 0), (9, 9, 9), (9, 9, 9)]), TWO),
    "a palette for each file": (paletted(COLOURS, shuffle=True), TWO),
}


@pytest.mark.parametrize("form", EXACT)
def test_every_way_to_store_the_values_gives_the_same_masks(folder, form):
    draw, expected = EXACT[form]
    write(folder, draw, "masks/{}.tif" if form == "floats" else "masks/{}.png")
    assert (read(folder)[:, 0] == expected).all()


def smoothed(draw):
    def soft(labels):
        large = Image.fromarray(draw(labels)).resize((256, 192), Image.Resampling.BILINEAR)
        return large.resize((64, 48), Image.Resampling.BOX)

    return soft


NOISY = {
    "JPEG": (white, "jpg", ONE),
    "JPEG of colours": (lambda labels: np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)], np.uint8)[labels], "jpg", TWO),
    "grey edges": (smoothed(white), "png", ONE),
    "grey edges that pass through another structure's grey": (smoothed(values(0, 255, 128)), "png", TWO[:, ::-1]),
}


@pytest.mark.parametrize("form", NOISY)
def test_noise_makes_no_structure_and_no_speck(folder, form):
    draw, extension, expected = NOISY[form]
    write(folder, draw, "masks/{}." + extension)
    masks = read(folder)[:, 0] == 1
    assert masks.shape == expected.shape
    assert min(dice(masks[:, index], expected[:, index]) for index in range(masks.shape[1])) > 0.97
    assert sum(connected_parts(mask)[1] for mask in masks.reshape(-1, *SHAPE)) <= 1.2 * sum(
        connected_parts(mask)[1] for mask in expected.reshape(-1, *SHAPE)
    )


def test_jpeg_noise_that_was_saved_as_png(folder):
    write(folder, white, "lossy/{}.jpg")
    for row in range(ROWS):
        save(Image.open(folder / f"lossy/{row}.jpg"), folder / f"masks/{row}.png")
    assert (read(folder)[:, 0] == ONE).all()


def numbered(labels):
    """Each lesion has a number of its own."""
    lesions = (labels == 1) | (disc(SHAPE, (3, 3), 2) & bool(labels.sum() % 2))
    return connected_parts(lesions)[0].astype(np.uint8)


STOPS = {
    "255 beside labels": (values(0, 1, 255), "not judged", {"unknown": 255}, ONE),
    "a white background": (values(255, 0, 255), "may be the background", {"classes": {0: "disc"}}, ONE),
    "numbered lesions": (numbered, "number each image's lesions", {"classes": {"others": "lesion"}}, None),
    "images": (lambda labels: scene(np.random.default_rng(0), SHAPE, (6, 9), 2, 40)[0], "vary smoothly", None, None),
    "another size": (lambda labels: white(labels)[::2, ::2], "32 x 24 pixels and its image 64 x 48", None, None),
    "turned": (lambda labels: white(labels).T, "may be resized, turned", None, None),
    "all empty": (lambda labels: 0 * labels, "no mask shows", None, None),
}


@pytest.mark.parametrize("form", STOPS)
def test_a_doubt_stops_and_its_key_settles_it(folder, form):
    draw, cause, keys, expected = STOPS[form]
    write(folder, draw)
    with pytest.raises(InputError, match=cause):
        load(folder)
    if keys:
        expected = np.stack([numbered(labels)[None] > 0 for labels in LABELS]) if expected is None else expected
        assert ((read(folder, **keys)[:, 0] == 1) == expected).all()


def test_unknown_pixels_are_kept_as_such(folder):
    write(folder, values(0, 1, 255))
    assert ((read(folder, unknown=255)[:, 0, 0] == -1) == (LABELS == 2)).all()


def test_labels_in_a_jpeg_are_refused(folder):
    write(folder, lambda labels: labels, "masks/{}.jpg")
    with pytest.raises(InputError, match="too close to tell"):
        load(folder)


def test_classes_name_values_and_colours_in_their_own_order(folder):
    write(folder, paletted(COLOURS))
    for classes in ({2: "bar", 1: "disc"}, {"#800000": "bar", "#008000": "disc"}):
        assert load(folder, classes=classes).names == ("bar", "disc")
        assert (read(folder, classes=classes)[:, 0] == TWO[:, ::-1]).all()
    assert (read(folder, classes={1: "disc", 2: "background"})[:, 0] == ONE).all()
    with pytest.raises(InputError, match="does not name their value 2"):
        load(folder, classes={1: "disc"})


@pytest.mark.parametrize(
    ("name", "masks"),
    [
        ("masks/{}_mask.png", "masks"),
        ("masks/MASK-{}.PNG", "masks"),
        ("masks/{}_Annotation.gif", "masks"),
        ("images/{}_mask.png", "images"),
        ("images/{}_lesion.png", "images"),
        ("images/gt/{}.png", "images/gt"),
        ("images/gt/{}.png", "images"),
        ("masks/{}.png", "."),
    ],
)
def test_names_match_with_or_without_a_suffix_and_1_is_not_10(folder, name, masks):
    write(folder, white, name)
    assert (read(folder, masks=masks)[:, 0] == ONE).all()


def test_one_zip_holds_both(folder):
    write(folder, white)
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        for path in folder.glob("*/*.png"):
            archive.write(path, f"Polyp-SEG/{path.relative_to(folder)}")
    assert (read(folder, images="all.zip", masks="all.zip")[:, 0] == ONE).all()


def test_the_images_may_have_a_suffix_too(folder):
    for path in list(folder.glob("images/*")):
        path.rename(path.with_name(f"case_{path.stem}_0000.png"))
    write(folder, white, "masks/case_{}.png")
    assert (read(folder)[:, 0] == ONE).all()


def test_slices_of_one_name_go_by_their_patients_folders(folder):
    for row in range(ROWS):
        save(SCENES[row][0], folder / f"scans/patient{row}/slice1.png")
    write(folder, white, "masks/patient{}/slice1.png")
    assert (read(folder, images="scans")[:, 0] == ONE).all()


def test_the_mask_of_a_missing_image_joins_no_other(folder):
    write(folder, white)
    save(np.full(SHAPE, 255, np.uint8), folder / "masks/1_2.png")
    assert (read(folder)[:, 0] == ONE).all()


def test_further_files_of_an_image_are_further_lesions(folder):
    write(folder, white, "masks/{}_mask.png")
    write(folder, values(0, 0, 255), "masks/{}_mask_1.png", rows=[3])
    expected = ONE.copy()
    expected[3, 0] = LABELS[3] > 0
    assert (read(folder)[:, 0] == expected).all()


@pytest.mark.parametrize("name", ["masks/NAME/{}.png", "masks/{}_NAME.png"])
def test_one_file_a_structure_and_they_may_overlap(folder, name):
    write(folder, white, name.replace("NAME", "cup"))
    write(folder, values(0, 255, 255), name.replace("NAME", "disc"))
    data = load(folder)
    assert (data.names, data.masks.coding.overlapping) == (("cup", "disc"), True)
    assert (read(folder)[:, 0] == np.stack([LABELS == 1, LABELS > 0], axis=1)).all()


def test_numbered_files_and_sorting_folders_are_asked_about(folder):
    write(folder, white, "masks/{}_class1.png")
    write(folder, values(0, 0, 255), "masks/{}_class2.png")
    write(folder, white, "sorted/benign/{}.png", rows=range(6))
    write(folder, white, "sorted/malignant/{}.png", rows=range(6, ROWS))
    for masks in ("masks", "sorted"):
        with pytest.raises(InputError, match="may name structures"):
            load(folder, masks=masks)
    assert (read(folder, classes={"class1": "disc", "class2": "bar"})[:, 0] == TWO).all()
    assert (read(folder, masks="sorted", classes={"others": "lesion"})[:, 0] == ONE).all()


def test_no_file_is_an_empty_mask_only_if_the_spec_says_so(folder):
    write(folder, white, rows=range(2, ROWS))
    with pytest.raises(InputError, match=r"2 rows with no file for a mask.*absent: missing_masks"):
        load(folder)
    assert not read(folder, absent="missing_masks")[:2].any()
    assert (read(folder, drop="missing_masks")[:, 0] == ONE[2:]).all()


def test_readers_are_listed_or_found_by_their_folders(folder):
    write(folder, white, "masks/rater1/{}.png")
    write(folder, values(0, 255, 255), "masks/rater2/{}.png", rows=range(1, ROWS))
    for masks in ("masks", ["masks/rater1", "masks/rater2"]):
        truths = read(folder, masks=masks, drop="missing_masks")[:, :, 0]
        assert (truths[1:] == np.stack([LABELS == 1, LABELS > 0], axis=1)[1:]).all()
        assert (truths[0, 1] == -1).all()


def test_two_files_of_one_name_stop(folder):
    write(folder, white)
    write(folder, white, "masks/{}.bmp", rows=[4])
    with pytest.raises(InputError, match="two files for one mask"):
        load(folder)


@pytest.mark.parametrize(
    ("tag", "stored"), [(6, lambda pixels: np.rot90(pixels)), (3, lambda pixels: pixels[::-1, ::-1])]
)
def test_an_image_that_only_its_exif_tag_turns(folder, tag, stored):
    exif = Image.Exif()
    exif[0x0112] = tag
    for row in range(ROWS):
        save(stored(SCENES[row][0]).copy(), folder / f"photos/{row}.jpg", exif=exif)
    write(folder, lambda labels: stored(white(labels)).copy())
    write(folder, lambda labels: stored(white(labels)).copy(), "tagged/{}.png", exif=exif)
    assert (read(folder, images="photos", masks="tagged")[:, 0] == ONE).all()
    if tag == 6:
        assert (read(folder, images="photos")[:, 0] == ONE).all()
    else:
        with pytest.raises(InputError, match="either way up"):
            load(folder, images="photos")


def coco_file():
    images = [{"id": row, "file_name": f"{row}.png", "width": 64, "height": 48} for row in range(ROWS)]
    runs = [coco.encode(np.asfortranarray(labels == 1).astype(np.uint8)) for labels in LABELS]
    discs = [
        {"image_id": row, "category_id": 5, "segmentation": own | {"counts": own["counts"].decode()}}
        for row, own in enumerate(runs[:-1])
    ]
    box = {"image_id": 0, "category_id": 9, "segmentation": [[2, 3, 12, 3, 12, 8, 2, 8]]}
    categories = [{"id": 5, "name": "disc"}, {"id": 9, "name": "box"}, {"id": 1, "name": "unused"}]
    return {"images": images, "annotations": [*discs, box], "categories": categories}


@pytest.mark.parametrize("place", ["coco.json", "images"])
def test_coco(folder, place):
    (folder / "coco.json").write_text(json.dumps(coco_file()), "utf-8-sig")
    shutil.copy(folder / "coco.json", folder / "images/_annotations.coco.json")
    assert load(folder, masks=place).names == ("box", "disc")
    masks = read(folder, masks=place)[:, 0]
    assert (masks[:-1, 1] == ONE[:-1, 0]).all()
    assert not masks[-1].any()
    assert masks[0, 0].sum() == masks[0, 0, 3:8, 2:12].sum() == 50


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ([], "a box and no outline"),
        ([[0.1, 0.1, 0.5, 0.1, 0.5, 0.9]], "between 0 and 1"),
        ([[1, 1, 9e9, 5, 5, 9]], "far outside"),
    ],
)
def test_a_coco_file_with_no_usable_outline(folder, segmentation, cause):
    content = coco_file()
    content["annotations"][0]["segmentation"] = segmentation
    (folder / "coco.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=cause):
        load(folder, masks="coco.json")


def test_labelme_beside_the_images(folder):
    shapes = [
        {"label": "Box", "shape_type": "rectangle", "points": [[11, 7], [2, 3]]},
        {"label": "box", "shape_type": "polygon", "points": [[50, 3], [59, 3], [59, 7], [50, 7]]},
        {"label": "disc", "shape_type": "circle", "points": [[30, 30], [30, 40]]},
    ]
    for row in range(ROWS):
        (folder / f"images/{row}.json").write_text(json.dumps({"shapes": shapes, "imageWidth": 64, "imageHeight": 48}))
    box, circle = read(folder, masks="images")[0, 0] == 1
    assert box.sum() == box[3:8, 2:12].sum() + box[3:8, 50:60].sum() == 100
    assert dice(circle, disc(SHAPE, (30, 30), 10)) > 0.94


def test_dicom_pixels_that_are_not_square_keep_their_grid_and_give_the_spacing(folder):
    (folder / "scans").mkdir()
    for row, (image, _) in enumerate(SCENES):
        dicom_slice(image, PixelSpacing=[0.5, 2.0]).save_as(folder / f"scans/{row}.dcm", enforce_file_format=True)
    write(folder, white)
    assert load(folder, images="scans", scale="dicom").masks.spacing.tolist() == [[0.5, 2.0]] * ROWS


def test_a_changed_mask_is_read_again(folder):
    write(folder, white)
    before = load(folder).masks.digest
    write(folder, values(0, 255, 255), rows=[5])
    assert load(folder).masks.digest != before


def test_kvasirs_two_copies_of_its_masks_agree(real_data):
    source = real_data / "kvasir-seg"
    inside, apart = (load(source, "kvasir-seg.zip", masks, limit=40).masks for masks in ("kvasir-seg.zip", "masks.zip"))
    assert np.mean([dice(inside.truths[row] == 1, apart.truths[row] == 1) for row in range(40)]) > 0.995
    assert np.median([connected_parts(inside.truths[row][0, 0] == 1)[1] for row in range(40)]) == 1


def test_a_value_that_is_named_background_leaves_0_what_it_is(folder):
    write(folder, lambda labels: labels)
    assert (read(folder, classes={2: "background"})[:, 0] == ONE).all()
    assert load(folder, classes={1: "background", 2: "bar"}).masks.coding.written == [0, 2]


def test_thin_lines_of_several_colours_are_no_noise(folder):
    lines = np.zeros((*SHAPE, 3), np.uint8)
    for channel in range(3):
        lines[10 * channel + 5 : 10 * channel + 7, :, channel] = 255
    write(folder, lambda labels: lines)
    with pytest.raises(InputError, match="thin lines"):
        load(folder)
    masks = read(folder, classes={"#ff0000": "artery", "#00ff00": "both", "#0000ff": "vein"})
    assert (masks[0, 0] == np.moveaxis(lines > 0, 2, 0)).all()


def test_one_jpeg_does_not_empty_the_clean_masks(folder):
    write(folder, values(0, 1, 0), rows=range(1, ROWS))
    write(folder, white, "masks/{}.jpg", rows=[0])
    with pytest.raises(InputError, match="would pass for noise"):
        load(folder)


def test_a_further_file_does_not_join_the_structures(folder):
    write(folder, lambda labels: labels, "masks/{}_mask.png")
    write(folder, values(0, 1, 0), "masks/{}_mask_1.png", rows=[1])
    assert (read(folder)[:, 0] == TWO).all()


def test_a_rim_in_a_structures_own_file_is_asked_about(folder):
    write(folder, values(0, 1, 255), "masks/cup/{}.png")
    write(folder, values(0, 0, 1), "masks/disc/{}.png")
    with pytest.raises(InputError, match="one file has several values"):
        load(folder)
    assert ((read(folder, unknown=255)[:, 0] == 1) == TWO).all()


def test_a_prediction_beside_the_truth_is_not_joined_to_it(folder):
    write(folder, white, "masks/{}_gt.png")
    write(folder, values(0, 255, 255), "masks/{}_pred.png")
    with pytest.raises(InputError, match="two files for one mask"):
        load(folder)


@pytest.mark.parametrize("pair", [("expertA/{}", "expertB/{}"), ("{}_1stHO", "{}_2ndHO"), ("anna/{}", "ben/{}")])
def test_readers_are_never_taken_for_structures(folder, pair):
    for name in pair:
        write(folder, white, f"masks/{name}.png")
    if "anna" in pair[0]:
        with pytest.raises(InputError, match="as two readers' masks do"):
            load(folder)
    else:
        assert read(folder).shape[1:3] == (2, 1)


def test_a_tiff_that_its_tag_turns(folder):
    for row in range(ROWS):
        save(SCENES[row][0], folder / f"scans/{row}.tif", tiffinfo={0x0112: 3})
    write(folder, white)
    with pytest.raises(InputError, match="either way up"):
        load(folder, images="scans")
