"""The steps that name their own dataset: evaluation and training."""

import dataclasses
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from lipread.core.errors import ModelError, require_extra
from lipread.core.filesystem import compute_cache_key, compute_file_hash, open_atomic, read_bytes
from lipread.core.onnx_session import OnnxSession
from lipread.core.overwrite import check_output_paths
from lipread.core.parallel import count_cores
from lipread.core.progress import logger
from lipread.inference.model import load_model
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.pipeline.context import DatasetStep, PipelineContext, SnrDb, convert_usage_errors
from lipread.tasks.evaluate import evaluate_model, validate_evaluation_options
from lipread.training.api import train_model, validate_training_options
from lipread.training.data.cache import compute_source_hash
from lipread.training.recipe import DataRecipe, Recipe
from lipread.training.report import print_training_report
from lipread.visualization.html_report import check_html_report, write_html_report
from lipread.writers.destination import write_stdout
from lipread.writers.escaping import escape_control_characters
from lipread.writers.reports import format_reports

_DEFAULT_STEPS_BY_FACE_NETWORK = {"train-detector": 8000, "train-landmarks": 24_000}


class EvaluateStep(DatasetStep):
    """Prints a report for each mode, without noise or for each noise at each SNR."""

    do: Literal["evaluate"] = "evaluate"
    labelled: Path
    splits: tuple[str, ...] = ()
    digits_only: bool = False
    modes: tuple[str, ...] = Field(("auto",), min_length=1)
    grammar: str = "digits"
    length: int | None = None
    min_length: int | None = None
    max_length: int | None = None
    face: int | None = None
    mouth_width: float | None = None
    noises: tuple[Path, ...] = ()
    snrs: tuple[SnrDb, ...] = ()
    model: Path | None = None
    profile: Path | None = None
    fold_models: Path | None = None  # a directory with SPLIT.lipread for each split to score
    format: Literal["text", "json", "csv"] = "text"
    report: Path | None = None  # an HTML file to write as well

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        with convert_usage_errors():
            validate_evaluation_options(
                self.modes, self.noises, self.snrs, self.model, self.fold_models
            )
            for mode in self.modes:
                InputOptions(mode=mode, face=self.face, mouth_width=self.mouth_width)
            DecodingOptions(
                grammar=self.grammar,
                length=self.length,
                min_length=self.min_length,
                max_length=self.max_length,
            )
        return self

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        return [
            *context.resolve_data_paths(self.labelled, *self.noises),
            *context.resolve_config_paths(self.model, self.fold_models, self.profile),
            *_list_grammar_file(self.grammar, context),
        ]

    def run(self, context: PipelineContext) -> bool:
        if report_path := context.resolve_config_path(self.report):
            check_html_report(report_path, self.list_inputs(context), overwrite=context.overwrite)
        reports = evaluate_model(
            context.data_directory / self.labelled,
            splits=self.splits,
            digits_only=self.digits_only,
            modes=self.modes,
            grammar=context.resolve_grammar(self.grammar),
            length=self.length,
            min_length=self.min_length,
            max_length=self.max_length,
            face=self.face,
            mouth_width=self.mouth_width,
            noises=context.resolve_data_paths(*self.noises),
            snrs=self.snrs,
            model=context.resolve_config_path(self.model),
            profile=context.resolve_config_path(self.profile),
            fold_models=context.resolve_config_path(self.fold_models),
            jobs=context.job_count,
        )
        write_stdout(format_reports(reports, self.format))
        failures = {path: error for report in reports for path, error in report.failures.items()}
        for path, error in failures.items():
            logger.error("%s: %s", escape_control_characters(path), error)
        if report_path:
            write_html_report(report_path, reports, str(self.labelled))
        return not failures


class FineTuneStep(DatasetStep):
    """Runs `lipread train`."""

    do: Literal["train"] = "train"
    labelled: Path
    out: Path
    method: Literal["fine-tune", "from-nothing", "dtw", "hmm"] = "fine-tune"
    splits: tuple[str, ...] = ()
    hold_out: tuple[str, ...] = ()
    grammar: str | None = None
    pronunciations: dict[str, str] = Field(default_factory=dict)
    model: Path | None = None
    noises: tuple[Path, ...] = ()
    steps: PositiveInt | None = None
    keep: float | None = None
    seed: int = Field(0, ge=0)
    format: Literal["text", "json"] = "text"

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        with convert_usage_errors():
            validate_training_options(self.method, self.noises, self.steps, self.keep, self.seed)
        return self

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        return [
            *context.resolve_data_paths(self.labelled, *self.noises),
            *context.resolve_config_paths(self.model),
            *_list_grammar_file(self.grammar or "digits", context),
        ]

    def list_outputs(self, context: PipelineContext) -> list[Path]:
        # A later step may name the directory as its `fold_models`.
        return context.resolve_config_paths(self.out, self.out.parent)

    def run(self, context: PipelineContext) -> bool:
        training = train_model(
            context.data_directory / self.labelled,
            context.config_directory / self.out,
            method=self.method,
            splits=self.splits,
            hold_out=self.hold_out,
            grammar=self.grammar and context.resolve_grammar(self.grammar),
            pronunciations=self.pronunciations,
            model=context.resolve_config_path(self.model),
            noises=context.resolve_data_paths(*self.noises),
            steps=self.steps,
            keep=self.keep,
            seed=self.seed,
            work=context.cache_directory,
            jobs=context.job_count,
            overwrite=context.overwrite,
        )
        print_training_report(training, self.format)
        return True


class BuildModelStep(DatasetStep):
    """Trains everything but the face front end from random weights."""

    do: Literal["train"]
    out: Path
    recipe: Recipe
    held_out_model: Path | None = None  # receives the model that was trained without the folds
    fold_models: Path | None = None  # a directory that receives it as FOLD.lipread for each fold
    # Outputs of `train-detector` and `train-landmarks`, to replace the default model's graphs.
    detector: Path | None = None
    landmarks: Path | None = None

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        recipe = self.recipe.resolve_config_paths(context.config_directory)
        return [
            *context.resolve_data_paths(*recipe.list_data_paths()),
            *context.resolve_config_paths(self.detector, self.landmarks),
        ]

    def list_outputs(self, context: PipelineContext) -> list[Path]:
        return context.resolve_config_paths(self.out, self.held_out_model, self.fold_models)

    def run(self, context: PipelineContext) -> bool:
        with require_extra("train"):
            from lipread.training.build import build_models
        output_path = context.config_directory / self.out
        held_out_paths = context.resolve_config_paths(self.held_out_model)
        held_out_paths += _list_fold_paths(self.fold_models, self.recipe.folds, context).values()
        check_output_paths(
            [output_path, *held_out_paths],
            "model",
            input_paths=self.list_inputs(context),
            overwrite=context.overwrite,
        )
        base = ModelFile.load(DEFAULT_MODEL_PATH)
        graph_paths = {"detector": self.detector, "landmarks": self.landmarks}
        face_graphs = {
            name: read_bytes(context.config_directory / path)
            for name, path in graph_paths.items()
            if path
        }
        final_model, held_out_model = build_models(
            self.recipe.resolve_config_paths(context.config_directory),
            context.data_directory,
            dataclasses.replace(base, graphs=base.graphs | face_graphs),
            cache_directory=context.cache_directory,
            jobs=context.job_count or count_cores(),
        )
        final_model.save(output_path)
        logger.info("wrote %s", output_path)
        for path in held_out_paths:
            held_out_model.save(path)
        return True


class TrainFaceNetworkStep(DatasetStep):
    """Trains the face detector or the landmark network on model-labelled faces."""

    do: Literal["train-detector", "train-landmarks"]
    faces: Path  # the output of pipelines/label_faces.py
    out: Path
    steps: PositiveInt | None = None
    seed: int = Field(0, ge=0)

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        return context.resolve_config_paths(self.faces)

    def list_outputs(self, context: PipelineContext) -> list[Path]:
        return context.resolve_config_paths(self.out)

    def run(self, context: PipelineContext) -> bool:
        with require_extra("train"):
            from lipread.training.tasks.detector import train_detector
            from lipread.training.tasks.landmarks import train_landmarks
        faces_path, output_path = context.resolve_config_paths(self.faces, self.out)
        # Rerunning a pipeline must be able to replace the graph that an earlier run wrote.
        overwrite = context.overwrite or _is_onnx_graph(output_path)
        check_output_paths([output_path], "binary", input_paths=[faces_path], overwrite=overwrite)
        train = train_detector if self.do == "train-detector" else train_landmarks
        steps = self.steps or _DEFAULT_STEPS_BY_FACE_NETWORK[self.do]
        source_hash = compute_source_hash(train.__module__)
        key = compute_cache_key(source_hash, compute_file_hash(faces_path), steps, self.seed)
        checkpoint_path = context.cache_directory / key / f"{self.do.removeprefix('train-')}.pt"
        graph = train(faces_path, steps=steps, seed=self.seed, checkpoint_path=checkpoint_path)
        with open_atomic(output_path) as file:
            file.write(graph)
        return True


class TrainEnhancerStep(DatasetStep):
    """Trains the network of `lipread enhance`."""

    do: Literal["train-enhancer"]
    out: Path
    recipe: DataRecipe
    fold_models: Path | None = None  # a directory for the enhancers trained without each fold
    scenes: PositiveInt = 1200  # video sequences per fold; the other speakers give twice as many
    steps: PositiveInt = 19_000  # without any fold
    fold_steps: PositiveInt = 3000  # then for each enhancer

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        recipe = self.recipe.resolve_config_paths(context.config_directory)
        return context.resolve_data_paths(*recipe.list_data_paths())

    def list_outputs(self, context: PipelineContext) -> list[Path]:
        return context.resolve_config_paths(self.out, self.fold_models)

    def run(self, context: PipelineContext) -> bool:
        with require_extra("train"):
            from lipread.training.tasks.enhancer import train_enhancers
        output_path = context.config_directory / self.out
        fold_paths = _list_fold_paths(self.fold_models, self.recipe.folds, context)
        check_output_paths(
            [output_path, *fold_paths.values()],
            "enhancer",
            input_paths=self.list_inputs(context),
            overwrite=context.overwrite,
        )
        final_enhancer, fold_enhancers = train_enhancers(
            self.recipe.resolve_config_paths(context.config_directory),
            context.data_directory,
            scene_count=self.scenes,
            steps=self.steps,
            fold_steps=self.fold_steps,
            cache_directory=context.cache_directory,
            jobs=context.job_count or 1,
        )
        final_enhancer.save(output_path)
        logger.info("wrote %s", output_path)
        for fold, path in fold_paths.items():
            fold_enhancers[fold].save(path)
        return True


def _list_grammar_file(grammar: str, context: PipelineContext) -> list[Path]:
    """Return the path of a grammar file, if any, after checking that it compiles."""
    options = DecodingOptions(grammar=context.resolve_grammar(grammar))
    if not options.grammar_path:
        return []
    load_model().create_word_decoder(InputOptions(), options)
    return [options.grammar_path]


def _list_fold_paths(
    directory: Path | None, folds: tuple[str, ...], context: PipelineContext
) -> dict[str, Path]:
    if not directory:
        return {}
    return {fold: context.config_directory / directory / f"{fold}.lipread" for fold in folds}


def _is_onnx_graph(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        OnnxSession(read_bytes(path))
    except ModelError:
        return False
    return True
