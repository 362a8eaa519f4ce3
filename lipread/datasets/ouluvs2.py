"""OuluVS2 (Anina and others 2015): s1_v1_u1.mp4 is speaker 1, view 1 and utterance 1."""

import re
from collections.abc import Sequence
from pathlib import Path

from lipread.core.errors import CorpusError
from lipread.core.filesystem import read_bytes
from lipread.datasets.utterance import Utterance

_FRONTAL_CLIP_PATTERN = re.compile(r"(s\d+)_v1_u([1-9]\d?)\.mp4")
_REPETITIONS = 3  # consecutive utterances per prompt
_PROMPTS = (
    "1735162667; 4029185904; 1907880328; 4912118551; 8635402112; "
    "2390016764; 5271613670; 9744435587; 6385398565; 7324019950; "
    "excuse me; goodbye; hello; how are you; nice to meet you; "
    "see you; I am sorry; thank you; have a good time; you are welcome"
).split("; ")


def read_ouluvs2(files: Sequence[Path]) -> list[Utterance]:
    """Read the frontal view's digit strings and phrases, and sentences that have transcripts."""
    clips = [
        (path, match) for path in files if (match := _FRONTAL_CLIP_PATTERN.fullmatch(path.name))
    ]
    face_clips = [clip for clip in clips if "cropped_mouth" not in str(clip[0].absolute())]
    if clips and not face_clips:
        raise CorpusError(
            f"{clips[0][0].parent}: these are OuluVS2's cropped mouths; use its original videos"
        )
    audio_paths = {path.stem: path for path in files if path.suffix == ".wav"}
    sentences = {
        path.stem: read_bytes(path).decode("utf-8-sig", "replace").splitlines()
        for path in files
        if face_clips and path.parent.name == "transcript_sentence"
    }
    prompts = [prompt for prompt in _PROMPTS for _ in range(_REPETITIONS)]
    utterances = []
    for path, match in face_clips:
        speaker, number = match[1], int(match[2])
        texts = prompts + sentences.get(speaker, [])
        if number <= len(texts) and (text := texts[number - 1].strip()):
            audio_path = audio_paths.get(f"{speaker}_u{number}")
            utterances.append(Utterance(path, text, f"oulu-{speaker}", audio_path=audio_path))
    return utterances
