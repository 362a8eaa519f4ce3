"""Reads spoken digits from a talking face: from the lips, the audio, or both."""

import importlib
from typing import TYPE_CHECKING

from lipread.core.errors import CorpusError, LipreadError, MediaError, ModelError, UsageError
from lipread.core.opencv import check_opencv
from lipread.core.results import (
    Alignment,
    Alternative,
    Enrolment,
    Event,
    Segment,
    Span,
    Transcript,
    Verdict,
    VisemeFrame,
    Visemes,
    Word,
)
from lipread.core.warnings import ResultWarning

if TYPE_CHECKING:
    from lipread.datasets.scoring import Rate
    from lipread.face_analysis.averaging import average_faces
    from lipread.face_analysis.detection import find_faces
    from lipread.face_analysis.identification import identify, train_gallery
    from lipread.face_analysis.motion import face_motion
    from lipread.face_analysis.results import (
        FaceMotion,
        FaceObservation,
        FaceSetSummary,
        FaceTrack,
        FoundFaces,
        GalleryMatch,
        IdentifiedFace,
        Identity,
        Movement,
        RegionFlow,
    )
    from lipread.inference.model import Model, load_model
    from lipread.inference.stream import Stream
    from lipread.pipeline.clip import PipelineClip
    from lipread.pipeline.runner import run_pipeline
    from lipread.tasks.align import align
    from lipread.tasks.enhance import Enhancement, enhance
    from lipread.tasks.enroll import enroll
    from lipread.tasks.evaluate import evaluate_model
    from lipread.tasks.evaluation_report import ClipError, EvaluationReport, Metrics
    from lipread.tasks.extract_features import Features, extract_features
    from lipread.tasks.transcribe import transcribe
    from lipread.tasks.verify import generate_challenge, verify
    from lipread.tasks.visemes import visemes
    from lipread.training.api import train_model
    from lipread.training.report import HeldOutCheck, Training

__version__ = "0.1.0"
__all__ = [
    "Alignment",
    "Alternative",
    "ClipError",
    "CorpusError",
    "Enhancement",
    "Enrolment",
    "EvaluationReport",
    "Event",
    "FaceMotion",
    "FaceObservation",
    "FaceSetSummary",
    "FaceTrack",
    "Features",
    "FoundFaces",
    "GalleryMatch",
    "HeldOutCheck",
    "IdentifiedFace",
    "Identity",
    "LipreadError",
    "MediaError",
    "Metrics",
    "Model",
    "ModelError",
    "Movement",
    "PipelineClip",
    "Rate",
    "RegionFlow",
    "ResultWarning",
    "Segment",
    "Span",
    "Stream",
    "Training",
    "Transcript",
    "UsageError",
    "Verdict",
    "VisemeFrame",
    "Visemes",
    "Word",
    "align",
    "average_faces",
    "enhance",
    "enroll",
    "evaluate_model",
    "extract_features",
    "face_motion",
    "find_faces",
    "generate_challenge",
    "identify",
    "load_model",
    "run_pipeline",
    "train_gallery",
    "train_model",
    "transcribe",
    "verify",
    "visemes",
]

# These are imported on first use, so that `lipread --help` does not load OpenCV and onnxruntime.
_LAZY_EXPORTS = {
    "datasets.scoring": ["Rate"],
    "face_analysis.averaging": ["average_faces"],
    "face_analysis.detection": ["find_faces"],
    "face_analysis.identification": ["identify", "train_gallery"],
    "face_analysis.motion": ["face_motion"],
    "face_analysis.results": [
        "FaceMotion",
        "FaceObservation",
        "FaceSetSummary",
        "FaceTrack",
        "FoundFaces",
        "GalleryMatch",
        "IdentifiedFace",
        "Identity",
        "Movement",
        "RegionFlow",
    ],
    "inference.model": ["Model", "load_model"],
    "inference.stream": ["Stream"],
    "pipeline.clip": ["PipelineClip"],
    "pipeline.runner": ["run_pipeline"],
    "tasks.align": ["align"],
    "tasks.enhance": ["Enhancement", "enhance"],
    "tasks.enroll": ["enroll"],
    "tasks.evaluate": ["evaluate_model"],
    "tasks.evaluation_report": ["ClipError", "EvaluationReport", "Metrics"],
    "tasks.extract_features": ["Features", "extract_features"],
    "tasks.transcribe": ["transcribe"],
    "tasks.verify": ["generate_challenge", "verify"],
    "tasks.visemes": ["visemes"],
    "training.api": ["train_model"],
    "training.report": ["HeldOutCheck", "Training"],
}


def __getattr__(name: str) -> object:
    for module_name, names in _LAZY_EXPORTS.items():
        if name in names:
            check_opencv()
            return getattr(importlib.import_module(f"lipread.{module_name}"), name)
    raise AttributeError(f"module 'lipread' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
