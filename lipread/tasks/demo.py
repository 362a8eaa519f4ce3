"""The packaged synthetic clip, transcribed in each mode."""

from pathlib import Path

from lipread.core.results import Transcript
from lipread.datasets.noise import generate_speech_shaped_noise, mix_at_snr
from lipread.face.tracked_clip import TrackedClip
from lipread.inference.model import Model
from lipread.inference.options import InputOptions
from lipread.tasks.transcribe import transcribe_clip

DEMO_CLIP_PATH = Path(__file__).parent.parent / "assets" / "demo.mp4"
DEMO_DIGITS = "4715"
DEMO_SNR_DB = -5.0


def run_demo(model: Model) -> dict[str, Transcript]:
    """Transcribe the clip from the lips, from the audio in noise, and from both."""
    clip = TrackedClip.from_file(DEMO_CLIP_PATH, model.sessions.faces, InputOptions())
    speech = clip.read_mono_samples()
    noise = generate_speech_shaped_noise(speech)
    noisy_clip = clip.with_audio(mix_at_snr(speech, noise, DEMO_SNR_DB))
    conditions = {
        "lips alone": (clip, "lips"),
        f"audio in noise ({DEMO_SNR_DB:.0f} dB)": (noisy_clip, "audio"),
        "both, fused": (noisy_clip, "auto"),
    }
    return {
        name: transcribe_clip(source, model, InputOptions(mode=mode))
        for name, (source, mode) in conditions.items()
    }
