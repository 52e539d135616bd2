"""DICOM files and series with a place in the body."""

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset


def dicom_slice(values, **attributes):
    header = Dataset()
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.SOPClassUID, header.SOPInstanceUID = uid.MRImageStorage, uid.generate_uid()
    header.set_pixel_data(np.ascontiguousarray(values, np.uint16), "MONOCHROME2", 16)
    header.update(attributes)
    return header


def geometry(affine, index):
    """Of the slice values[:, :, index].T of a NIfTI volume, by PS3.3, C.7.6.2."""
    lps = np.diag([-1, -1, 1, 1]) @ affine
    steps = np.linalg.norm(lps[:3, :2], axis=0)
    return {
        "ImagePositionPatient": (lps @ [0, 0, index, 1])[:3].round(4).tolist(),
        "ImageOrientationPatient": (lps[:3, :2] / steps).T.ravel().round(6).tolist(),
        "PixelSpacing": steps[::-1].round(6).tolist(),
    }


def write_series(folder, values, affine):
    """The files' names and numbers are shuffled."""
    folder.mkdir(parents=True)
    for name, index in enumerate(np.random.default_rng(0).permutation(values.shape[2]).tolist()):
        header = dicom_slice(
            values[:, :, index].T, SeriesInstanceUID="1.2.3", InstanceNumber=name, **geometry(affine, index)
        )
        header.save_as(folder / f"IM{name}", enforce_file_format=True)


def write_enhanced(path, values, affine):
    order, groups = np.random.default_rng(1).permutation(values.shape[2]).tolist(), []
    for index in order:
        groups.append(group := Dataset())
        sequences = ("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence")
        for sequence, (name, value) in zip(sequences, geometry(affine, index).items(), strict=True):
            setattr(item := Dataset(), name, value)
            setattr(group, sequence, [item])
    dicom_slice(values.T[order], PerFrameFunctionalGroupsSequence=groups).save_as(path, enforce_file_format=True)
