"""NumPy archives of a clip's mouth crops or features."""

import zipfile
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import numpy as np

from lipread.core.types import BoolArray, Image
from lipread.face.mouth_roi import EMPTY_CROP


def write_mouth_crops(
    file: BinaryIO, visibility_mask: BoolArray, crops: Iterable[Image | None]
) -> None:
    """Write `seen` (N,) and `crops` (N, 96, 96). Crops are streamed: an hour of them is 830 MB."""
    shape = (len(visibility_mask), *EMPTY_CROP.shape)
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open(zipfile.ZipInfo("seen.npy"), "w") as member:
            np.save(member, visibility_mask)
        with archive.open(zipfile.ZipInfo("crops.npy"), "w", force_zip64=True) as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            for crop in crops:
                member.write((EMPTY_CROP if crop is None else crop).tobytes())


def write_arrays(file: BinaryIO, arrays: Mapping[str, Any]) -> None:
    np.savez(file, **arrays)
