"""A DICOM file's stored values. Also pydicom's plug-in for what its decoders lack, or have only under the GPL."""

from typing import Any

import pydicom
from numpy.typing import NDArray
from pydicom import uid
from pydicom.pixels import get_decoder

_ADDED = (uid.JPEGExtended12Bit, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)


def stored_values(header: Any) -> NDArray[Any]:
    if "TransferSyntaxUID" not in header.file_meta:  # old files have no preamble
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    syntax, bits = header.file_meta.TransferSyntaxUID, header.get("BitsStored")
    unused = header.HighBit + 1 - bits if bits and header.get("HighBit") else 0
    shift = unused if 0 < unused <= header.BitsAllocated - bits else 0
    if shift:  # old files may keep their bits at the top
        header.BitsStored += shift
    try:
        stored = header.pixel_array
    except Exception as error:  # each decoder has errors of its own
        if syntax in pydicom.uid.UncompressedTransferSyntaxes or isinstance(error, MemoryError):
            raise
        if "Unable to allocate" in str(error):  # pydicom passes on only the text of its plug-ins' errors
            raise MemoryError from None
        cause = " ".join(str(error).split()).rpartition("plugins:")[2].strip()[:120]
        raise ValueError(
            f"its compression, {syntax.name}, cannot be decoded ({cause}); convert it with gdcmconv --raw"
        ) from None
    if not shift:
        return stored
    header.BitsStored = bits
    return stored >> shift


def is_available(syntax: str) -> bool:
    return syntax in _ADDED


def decode_frame(frame: bytes, runner: Any) -> bytes:
    import imagecodecs

    values: Any = (
        imagecodecs.jpeg8_decode if runner.transfer_syntax == uid.JPEGExtended12Bit else imagecodecs.jpeg2k_decode
    )(frame)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    if values.ndim == 3:  # both decoders give RGB, pixel by pixel
        runner.set_options(photometric_interpretation="RGB", planar_configuration=0)
    return values.tobytes()


for _syntax in _ADDED:
    get_decoder(_syntax).add_plugin("uq-study", (__name__, "decode_frame"))
