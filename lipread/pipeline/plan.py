"""The execution of a pipeline's steps on one clip, in a worker process."""

import dataclasses
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lipread.core.errors import LipreadError
from lipread.core.filesystem import open_atomic
from lipread.datasets.noise import NoiseCondition
from lipread.datasets.utterance import Utterance
from lipread.inference.model import Model, load_model
from lipread.inference.options import InputOptions
from lipread.inference.speech_selection import resolve_audio_selection
from lipread.pipeline.clip import PipelineClip
from lipread.pipeline.clip_steps import ClipStep, TranscribeStep
from lipread.pipeline.context import PipelineContext
from lipread.pipeline.journal import STAGING_DIRECTORY, Entry
from lipread.pipeline.transforms import TransformStep
from lipread.tasks.utterances import track_utterance

REMAINING_OUTPUTS = ""  # the name of the failure that applies to every output without an entry
Noises = tuple[NoiseCondition, ...]


class StepOutput(NamedTuple):
    """The results of one step in one branch, which the added noises identify."""

    step: ClipStep
    noises: Noises

    @property
    def name(self) -> str:
        branch = "".join(f".{noise.path.stem}.{noise.snr_db:g}dB" for noise in self.noises)
        return self.step.output_name + branch

    @property
    def combined_file_name(self) -> str | None:
        """The file that holds every clip, or None if the format needs one file per clip."""
        output_format = self.step.output_format
        if not output_format.supports_multiple_inputs:
            return None
        return self.name + output_format.suffix.replace(".json", ".jsonl")


@dataclass(frozen=True)
class ClipPlan:
    steps: tuple[TransformStep | ClipStep, ...]
    tracking_options: InputOptions
    model_path: Path | None
    context: PipelineContext
    output_directory: Path
    working_directory: str  # the base of relative paths; a cluster's workers start elsewhere

    def list_outputs(self) -> list[StepOutput]:
        outputs: list[StepOutput] = []
        branches: list[Noises] = [()]
        for step in self.steps:
            if isinstance(step, TransformStep):
                branches = [
                    _append_noise(noises, noise)
                    for noises in branches
                    for noise in step.list_branches(self.context)
                ]
            else:
                outputs += [StepOutput(step, noises) for noises in branches]
        return outputs

    def process_clip(self, utterance: Utterance) -> dict[str, Entry]:
        """Return the entry of each output, by name. An exception becomes a failure entry."""
        entries: dict[str, Entry] = {}
        try:
            os.chdir(self.working_directory)
            model = load_model(self.model_path)
            options = self._select_audio(utterance, model)
            tracked_clip = track_utterance(utterance, model.sessions.faces, options)
            entries.update(
                self._run_steps(PipelineClip(utterance, tracked_clip, model), self.steps)
            )
        except Exception as error:
            entries[REMAINING_OUTPUTS] = _create_failure_entry(error)
        return entries

    def _select_audio(self, utterance: Utterance, model: Model) -> InputOptions:
        """Select one audio signal for all steps, by the grammar of the first that has one."""
        if utterance.audio_path:
            return self.tracking_options
        step = next((step for step in self.steps if isinstance(step, TranscribeStep)), None)
        decoding_options = step.get_decoding_options(self.context) if step else None
        return resolve_audio_selection(
            utterance.path, model, self.tracking_options, decoding_options
        )

    def _run_steps(
        self, clip: PipelineClip, steps: Sequence[TransformStep | ClipStep], noises: Noises = ()
    ) -> Iterator[tuple[str, Entry]]:
        for next_index, step in enumerate(steps, 1):
            if isinstance(step, TransformStep):
                for noise in step.list_branches(self.context):
                    yield from self._run_steps(
                        step.apply(clip, noise), steps[next_index:], _append_noise(noises, noise)
                    )
                return
            name = StepOutput(step, noises).name
            try:
                result = step.run(clip, self.context)
                if isinstance(result, PipelineClip):
                    clip, result = result, None
                clip = dataclasses.replace(clip, results={**clip.results, step.output_name: result})
                yield name, self._create_entry(step, clip, result)
            except Exception as error:
                yield name, _create_failure_entry(error)
                if step.do == "python":  # later steps may depend on its effect
                    yield REMAINING_OUTPUTS, _create_failure_entry(error)
                    return

    def _create_entry(self, step: ClipStep, clip: PipelineClip, result: object) -> Entry:
        entry: Entry
        if step.output_format.supports_multiple_inputs:
            (label,) = step.output_format.label_inputs([str(clip.path)])
            entry = {"text": step.output_format.format_result(label, result), "label": label}
        else:
            entry = {"staged": uuid.uuid4().hex}
            with open_atomic(self.output_directory / STAGING_DIRECTORY / entry["staged"]) as file:
                step.write_result(file, str(clip.path), result)
        if clip.tracked_clip.decode_error:
            entry["error"] = clip.tracked_clip.decode_error
        return entry


def _append_noise(noises: Noises, noise: NoiseCondition | None) -> Noises:
    return (*noises, noise) if noise else noises


def _create_failure_entry(error: Exception) -> Entry:
    if isinstance(error, LipreadError):
        return {"error": str(error)}
    return {"error": f"{type(error).__name__}: {error}"}
