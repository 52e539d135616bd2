"""Volumes with masks whose answers are known: a bright hook with no symmetry, and a dark ball, on noise."""

import nibabel
import numpy as np
import pandas as pd
from nibabel import orientations
from pydicom import uid

from tests.support.samples import small_spec
from tests.support.volume_files import dicom_slice, geometry

SPACING = (1.5, 1.25, 2.0)  # to the right, the front and the head


def affine_at(spacing=SPACING, origin=(-20.0, 31.0, 7.5)):
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = origin
    return affine


def scene(rng, shape=(22, 26, 16), noise=15.0):
    """Values and labels, along the right, the front and the head. The hook is 1, and the ball 2."""
    labels, (x, y, z) = np.zeros(shape, np.uint8), (rng.integers(1, side - 11) for side in shape)
    centre = [rng.uniform(4, side - 4) for side in shape]
    labels[rng.uniform(2.5, 4) >= np.linalg.norm(np.indices(shape).T - centre, axis=-1).T] = 2
    long = rng.integers(7, 11)
    labels[x : x + long, y : y + 4, z : z + 4] = labels[x : x + 4, y : y + 8, z : z + 4] = 1
    labels[x : x + 4, y + 5 : y + 8, z : z + 7] = 1
    values = np.array([400, 400 + rng.uniform(100, 200), 250])[labels] + rng.normal(0, noise, shape)
    return values.round().astype(np.int16), labels


def write_nifti(path, values, affine, axes="RAS"):
    """The same volume, stored with its axes running those ways."""
    path.parent.mkdir(parents=True, exist_ok=True)
    turn = orientations.ornt_transform(orientations.io_orientation(affine), orientations.axcodes2ornt(axes))
    nibabel.Nifti1Image(values, affine).as_reoriented(turn).to_filename(path)


def in_patient_space(path):
    """A NIfTI file's values along the right, the front and the head, and their affine."""
    image = nibabel.as_closest_canonical(nibabel.load(path))
    return np.asarray(image.dataobj), image.affine


def write_with_itk(path, values, affine):
    import SimpleITK

    path.parent.mkdir(parents=True, exist_ok=True)
    image, lps = SimpleITK.GetImageFromArray(values.T), np.diag([-1, -1, 1, 1]) @ affine
    steps = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(steps.tolist())
    image.SetDirection((lps[:3, :3] / steps).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    SimpleITK.WriteImage(image, str(path))


def write_full_series(folder, values, affine, **attributes):
    """With all that a SEG needs of its source, and shuffled names and numbers. Returns the slices' headers in order."""
    folder.mkdir(parents=True)
    shared = {name: uid.generate_uid() for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    shared |= {
        "Modality": "MR",
        "SliceThickness": float(np.linalg.norm(affine[:3, 2])),
        "PatientID": folder.name,
    } | attributes
    headers = []
    for index, name in enumerate(np.random.default_rng(0).permutation(values.shape[2]).tolist()):
        headers.append(dicom_slice(values[:, :, index].T, InstanceNumber=name, **shared, **geometry(affine, index)))
        headers[-1].save_as(folder / f"IM{name}", enforce_file_format=True)
    return headers


def write_seg(path, headers, labels, names):
    import highdicom

    path.parent.mkdir(parents=True, exist_ok=True)
    for header in headers:
        for name in (
            "PatientName",
            "PatientBirthDate",
            "PatientSex",
            "AccessionNumber",
            "StudyID",
            "StudyDate",
            "StudyTime",
        ):
            header.setdefault(name, None)
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    described = [highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(names, 1)]
    highdicom.seg.Segmentation(
        headers, labels.T, "BINARY", described, uid.generate_uid(), 2, uid.generate_uid(), 1, "a", "b", "1", "0"
    ).save_as(path)


def write_scans(folder, rows=30, seed=0):
    """They differ in shape and in their order of voxels. Returns the spec's data block."""
    rng, records = np.random.default_rng(seed), []
    for row in range(rows):
        values, labels = scene(rng, (rng.integers(18, 27), rng.integers(22, 29), rng.integers(14, 19)))
        write_nifti(folder / f"images/s{row}.nii.gz", values, affine_at(), ["RAS", "LPS", "ASL"][row % 3])
        write_nifti(folder / f"masks/s{row}.nii.gz", labels, affine_at(), ["RAS", "IPR"][row % 2])
        hook, ball = (np.count_nonzero(labels == value) * np.prod(SPACING) / 1000 for value in (1, 2))
        records.append(
            {"file": f"images/s{row}.nii.gz", "hook": hook, "ball": ball, "bright": values[labels == 1].mean()}
        )
    pd.DataFrame(records).to_csv(folder / "labels.csv", index=False)
    data = {"task": "segmentation", "images": str(folder / "images"), "masks": str(folder / "masks")}
    return data | {"classes": {1: "hook", 2: "ball"}}


def write_frozen_scans(folder, rows):
    return write_scans(folder, rows) | {"labels": str(folder / "labels.csv"), "image": "file", "measure": "volume"}


def scan_spec(data, **blocks):
    spec = small_spec(data, variants={"backbone": "small_cnn"}, search={"epochs": 8, "batch_size": 2})
    return spec | {k: spec[k] | v if isinstance(v, dict) and k in spec else v for k, v in blocks.items()}
