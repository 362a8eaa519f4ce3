"""The average face and the eigenfaces, as images."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lipread.core.arguments import convert_to_path
from lipread.core.errors import CorpusError, UsageError
from lipread.core.filesystem import expand_directories
from lipread.core.overwrite import check_output_paths
from lipread.core.warnings import ResultWarning
from lipread.face_analysis.aligned_face import FACE_SIZE, extract_primary_faces
from lipread.face_analysis.gallery import MAX_GALLERY_FACES
from lipread.face_analysis.results import FaceSetSummary
from lipread.face_analysis.subspace_methods import compute_pca_basis
from lipread.face_analysis.track_reader import FACE_INPUT_SUFFIXES
from lipread.inference.model import ModelSource, load_model
from lipread.inference.options import InputOptions
from lipread.media.source import MediaSource, ResolvedSource, resolve_source
from lipread.media.writer import write_png

MAX_EIGENFACES = 99
_MAX_PCA_SAMPLES = 2000
_OUTPUT_SCALE = 3


def average_faces(
    inputs: MediaSource | Iterable[MediaSource],
    out: str | os.PathLike[str],
    *,
    eigenfaces: int = 8,
    face: int | None = None,
    model: ModelSource = None,
    overwrite: bool = False,
) -> FaceSetSummary:
    """Write average.png, and eigenface-01.png onward, to the directory `out`.

    `inputs` is one source or several: photos, clips, directories, bytes or binary file objects.
    `overwrite` allows existing images to be replaced.
    """
    output_directory = convert_to_path(out, "out")
    if not isinstance(eigenfaces, int) or not 0 <= eigenfaces <= MAX_EIGENFACES:
        raise UsageError(f"eigenfaces must be from 0 to {MAX_EIGENFACES}, got {eigenfaces!r}")
    if os.path.isfile(output_directory) or output_directory.suffix.lower() in FACE_INPUT_SUFFIXES:
        raise UsageError(f"{output_directory} is a file name; the output must be a directory")
    sources = _resolve_inputs(inputs)
    if not 0 < len(sources) <= MAX_GALLERY_FACES:
        raise UsageError(
            f"inputs must be 1 to {MAX_GALLERY_FACES:,} photos or clips, got {len(sources):,}"
        )
    stems = ["average", *(f"eigenface-{index + 1:02}" for index in range(eigenfaces))]
    output_paths = [output_directory / f"{stem}.png" for stem in stems]
    check_output_paths(output_paths, "binary", input_paths=sources.values(), overwrite=overwrite)
    sessions = load_model(model).sessions.faces
    faces, failures = extract_primary_faces(sources, sessions, InputOptions(face=face))
    if not faces:
        name, error = next(iter(failures.items()))
        raise CorpusError(f"no input has a usable face; {name}: {error}")

    pixels = np.array([sample.image.ravel() for samples in faces.values() for sample in samples])
    mean = pixels.mean(0, np.float32)
    axes = compute_pca_basis(pixels[:: len(pixels) // _MAX_PCA_SAMPLES + 1] - mean, eigenfaces).T
    rows = [mean, *(127.5 + 127 * axis / np.abs(axis).max() for axis in axes)]
    for output_path, row in zip(output_paths, rows, strict=False):
        image = row.reshape(FACE_SIZE[::-1]).round().astype(np.uint8)
        image = cv2.resize(image, None, None, _OUTPUT_SCALE, _OUTPUT_SCALE, cv2.INTER_CUBIC)
        write_png(output_path, image)
    warnings = []
    if len(axes) < eigenfaces:
        message = f"these faces give only {len(axes)} eigenfaces"
        warnings.append(ResultWarning("too_few_examples", message))
    return FaceSetSummary(len(faces), failures, tuple(warnings))


def _resolve_inputs(inputs: MediaSource | Iterable[MediaSource]) -> dict[str, ResolvedSource]:
    """Return the sources by name, with directories expanded."""
    # Strings, bytes and file objects are iterable, but each is a single source.
    is_single = isinstance(inputs, str | bytes | bytearray | memoryview) or hasattr(inputs, "read")
    items: Iterable[Any] = inputs if isinstance(inputs, Iterable) and not is_single else [inputs]
    sources: dict[str, ResolvedSource] = {}
    for index, source in enumerate(map(resolve_source, items)):
        if isinstance(source, Path):
            paths = expand_directories([str(source)], FACE_INPUT_SUFFIXES)
            sources.update({path: Path(path) for path in paths})
        else:
            sources[f"inputs[{index}]"] = source
    return sources
