"""Synthesize speech: digit strings, number words, "double five", and words that rhyme with digits.

    pip install . piper-tts
    python pipelines/make_speech.py work/speech en_US-ljspeech-medium.onnx en_US-john-medium.onnx
    python pipelines/make_speech.py work/speech-test en_GB-cori-high.onnx --clips 150 --plain

The voices are Piper's. rebuild.toml trains on the first directory. The second is for
benchmarks/number_words.py, in a voice that is excluded from training. Piper's sampling cannot be
seeded, so each run produces the same texts with slightly different audio.
"""

import argparse
import json
import os
import random
import wave
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from piper import PiperConfig, PiperVoice, SynthesisConfig

from lipread.text.lexicon import DIGIT_WORDS, DIGITS, NUMBER_WORDS, REPEAT_COUNTS
from lipread.text.normalization import tokenize_text

ACCENTS = ("en-us", "en-us", "en-gb-x-rp", "en-gb-scotland", "en-gb-x-gbclan", "en-029")
FREQUENCY_SCALES = (0.8, 0.87, 0.93, 1.0, 1.07, 1.15, 1.24)  # of pitch and formants together
HARD_NEGATIVES = """
    hero narrow cereal zebra run done when what wonder once true shoe do tooth tune free tree
    through theory very more door floor fall form forward fine fire life drive hive fight sick
    fix mix seeks sits section heaven several sudden severe late wait hate age
    eat mine line night nice none name no go so hello okay yes sorry wait please thanks number
    um uh hmm right again code the and is my it's that's
    then tent plenty dirty party city trouble table people simple hungry between fifth
""".split()


def sample_text(rng: random.Random) -> str:
    """Return a random text, with punctuation that varies the prosody."""
    words = rng.choices(list(DIGITS), k=rng.choice((1, 1, 2, 3, 4, 4, 5, 6)))
    choice, index = rng.random(), rng.randrange(len(words))
    if choice < 0.25:
        words.insert(index, rng.choice(list(REPEAT_COUNTS)))
    elif choice < 0.55:
        words = [rng.choice(NUMBER_WORDS) if rng.random() < 0.5 else word for word in words[:4]]
        words[index % len(words)] = rng.choice(NUMBER_WORDS)
    elif choice < 0.63:
        multiplier = rng.choice(("hundred", "hundred and", "thousand"))
        words = [rng.choice(DIGIT_WORDS[1:]), multiplier, rng.choice(NUMBER_WORDS[:-2])]
    elif choice < 0.72:
        words[index : index + 1] = [words[index]] * rng.randint(2, 4)
    elif choice < 0.9:
        words = rng.choices(HARD_NEGATIVES, k=rng.randint(1, 4))
    pause_probability = rng.choice((0, 0, 0.3, 1))
    phrases = [
        f"{word}," if word not in REPEAT_COUNTS and rng.random() < pause_probability else word
        for word in words[:-1]
    ]
    return " ".join([*phrases, words[-1] + rng.choice("..?!")])


def load_voice(path: Path) -> PiperVoice:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    config = PiperConfig.from_dict(json.loads(Path(f"{path}.json").read_text()))
    return PiperVoice(onnxruntime.InferenceSession(path, options), config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("voices", type=Path, nargs="+")
    parser.add_argument("--clips", type=int, default=700, help="for each voice")
    parser.add_argument("--plain", action="store_true", help="keep the voice's accent and pitch")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for path in arguments.voices:
        voice, rng = load_voice(path), random.Random(path.stem)
        for index in range(arguments.clips):
            text, scale = sample_text(rng), 1.0
            config = SynthesisConfig(volume=0.7)
            if not arguments.plain:
                voice.config.espeak_voice, scale = rng.choice(ACCENTS), rng.choice(FREQUENCY_SCALES)
                config.length_scale = scale * rng.uniform(0.75, 1.25)
                config.noise_scale = rng.uniform(0.5, 1.0)
            name = f"{path.stem}-{index}.wav"
            with wave.open(str(arguments.output_directory / name), "wb") as file:
                file.setparams((1, 2, round(voice.config.sample_rate * scale), 0, "NONE", ""))
                for chunk in voice.synthesize(text, config):
                    file.writeframes(chunk.audio_int16_bytes)
            speaker = f"{path.stem} at {scale}"
            rows.append({"path": name, "text": " ".join(tokenize_text(text)), "speaker": speaker})
    manifest = "".join(json.dumps(row) + "\n" for row in rows)
    (arguments.output_directory / "manifest.jsonl").write_text(manifest)


if __name__ == "__main__":
    main()
