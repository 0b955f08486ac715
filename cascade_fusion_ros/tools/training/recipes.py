"""Assembles the data, the network and the losses that a config asks for."""

import logging
import math
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import safetensors
import torch
from numpy.random import Generator
from torch import nn
from tqdm import tqdm

from cascade_fusion_ros.base.errors import InputError, ModelError
from cascade_fusion_ros.networks.adapter_file import NIGHT, AdapterFile, adapter_path, load_adapter
from cascade_fusion_ros.networks.cascades import ARCHITECTURES, to_module
from cascade_fusion_ros.networks.download import checksum, find_weights
from cascade_fusion_ros.networks.drive import DriveCascade
from cascade_fusion_ros.networks.model_file import ModelFile, load_model
from cascade_fusion_ros.networks.paper import PaperCascade
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.datasets.folders import SampleFiles, check_class_names
from cascade_fusion_ros.tools.training.adapter import (
    AdapterObjective,
    NightObjective,
    ThermalObjective,
    initial_adapter,
    trained_classes,
)
from cascade_fusion_ros.tools.training.augment import augment
from cascade_fusion_ros.tools.training.config import TrainingConfig
from cascade_fusion_ros.tools.training.crops import CLASSES, DETECTOR_SIDE, CropSampler
from cascade_fusion_ros.tools.training.data import Sampler, Scenes, Split
from cascade_fusion_ros.tools.training.drive import DriveObjective
from cascade_fusion_ros.tools.training.loop import Recipe
from cascade_fusion_ros.tools.training.mining import mine_false_alarms, warn_of_people
from cascade_fusion_ros.tools.training.paper import PaperObjective
from cascade_fusion_ros.tools.training.paper_data import PaperSampler
from cascade_fusion_ros.tools.training.validation import detection_figures, pseudo_label

log = logging.getLogger(__name__)

_MAX_SCORED_FRAMES = 200


@dataclass(frozen=True)
class Sources:
    """What a run is made from, apart from its config."""

    split: Split
    calibration: Calibration | None
    start: ModelFile | AdapterFile | None  # of the kind that the config trains
    weights: str  # the stock detector
    model: str  # the `drive` model that prepares an adapter's input
    empty: Set[SampleFiles] = frozenset()  # the frames of `split` that show nobody and have no label files


def load_start(name: str) -> ModelFile | AdapterFile:
    """Open the adapter or the fusion model that a run starts from."""
    try:
        with safetensors.safe_open(adapter_path(name), "numpy") as file:
            is_adapter = (file.metadata() or {}).get("architecture") == NIGHT
    except (safetensors.SafetensorError, OSError, ModelError):
        is_adapter = False
    return load_adapter(name) if is_adapter else load_model(name)


def make_recipe(config: TrainingConfig, sources: Sources, device: torch.device) -> Recipe:
    torch.manual_seed(config.seed)
    stock_sha256 = checksum(find_weights(sources.weights)) if config.trains_adapter else ""
    objective = _adapter_objective(config, sources, stock_sha256) if stock_sha256 else _model_objective(config, sources)
    objective.to(device)
    split, export = sources.split, partial(_export, config)
    frame_count = sum(map(len, split.training))
    if isinstance(objective, PaperObjective):
        scenes = Scenes(split.training + split.validation, sources.calibration, None)
        crops, held_out = (PaperSampler(sets, scenes, config.crop) for sets in split)
        return Recipe(objective, lambda *_: crops, held_out, frame_count, export)

    scenes = Scenes(split.training + split.validation, sources.calibration, DETECTOR_SIDE, sources.empty)
    pseudo_labels, scored = {}, []
    classes = CLASSES[: len(objective.classes)] if isinstance(objective, AdapterObjective) else CLASSES
    if config.trains_adapter or config.losses.get("detection"):
        _check_labels(scenes, classes, needs_people=config.trains_adapter)
        scored = [files for each in split.validation for files in each if scenes.boxes[files] is not None]
        scored = scored[:: 1 + len(scored) // _MAX_SCORED_FRAMES]
        if unlabelled := [files for files, boxes in scenes.boxes.items() if boxes is None]:
            for files in tqdm(unlabelled, "labelling", unit="frame", leave=False, mininterval=1):
                pseudo_labels[files] = pseudo_label(objective, scenes[files])
    training, validation = (CropSampler(sets, scenes, pseudo_labels, config) for sets in split)

    def epoch_sampler(averaged: nn.Module, rng: Generator, crops: int) -> Sampler:
        if not isinstance(averaged, AdapterObjective):
            return training
        views = math.ceil(crops * config.alarm_share / config.crops_per_view)
        alarms = mine_false_alarms(averaged, training, views, rng)
        warn_of_people([alarm for alarm in alarms if alarm.source in sources.empty])
        return partial(training, alarms=alarms)

    pruner = objective.network.pruner if isinstance(objective, AdapterObjective) else None
    return Recipe(
        objective,
        epoch_sampler,
        validation,
        frame_count,
        export,
        partial(augment, variation=config.variation),
        lambda averaged: detection_figures(averaged, (scenes[files] for files in scored), classes),
        stock_sha256,
        pruner.after_step if pruner else None,
    )


def _check_labels(scenes: Scenes, classes: tuple[str, ...], *, needs_people: bool) -> None:
    check_class_names(scenes.boxes, classes)
    counts = Counter(box.name for boxes in scenes.boxes.values() for box in boxes or [])
    if needs_people and not counts["person"]:
        raise InputError("the labels hold no class named person, so the detector would learn to find nobody")
    if others := ", ".join(f"{name} ({count})" for name, count in counts.most_common() if name not in classes):
        log.warning("training learns only %s, so these labels are not used: %s", " and ".join(classes), others)


def _model_objective(config: TrainingConfig, sources: Sources) -> nn.Module:
    assert not isinstance(sources.start, AdapterFile)
    network = to_module(sources.start) if sources.start else ARCHITECTURES[config.architecture]()
    if isinstance(network, PaperCascade):
        return PaperObjective(network)
    assert isinstance(network, DriveCascade)
    detector = None
    if config.losses.get("detection"):  # Without this loss, `drive` needs no detector.
        detector = load_checkpoint(find_weights(sources.weights))
        detector.keep_classes(trained_classes(detector.names))
    return DriveObjective(network, detector, config)


def _adapter_objective(config: TrainingConfig, sources: Sources, stock_sha256: str) -> AdapterObjective:
    assert not isinstance(sources.start, ModelFile)
    stock = load_checkpoint(find_weights(sources.weights))
    teacher = load_adapter(config.teacher) if config.distils else None
    for name, adapter in (("--init", sources.start), (config.teacher, teacher)):
        if adapter and adapter.stock_sha256 != stock_sha256:
            raise ModelError(f"{name} was trained from other detector weights than {find_weights(sources.weights)}")
    start = sources.start or teacher or initial_adapter(stock, stock_sha256)
    if config.architecture != NIGHT:
        return ThermalObjective(stock, start, config)
    drive = to_module(load_model(sources.model))
    if not isinstance(drive, DriveCascade):
        raise InputError(f"an adapter reads what a drive model prepares, and {sources.model} is not one")
    return NightObjective(stock, start, teacher, drive, config)


def _export(config: TrainingConfig, objective: nn.Module, path: Path) -> None:
    if isinstance(objective, AdapterObjective):
        objective.to_file(config).save(path)
    else:
        weights = {name: x.cpu().numpy() for name, x in objective.get_submodule("network").state_dict().items()}
        ModelFile(config.architecture, weights, config.model_dump()).save(path)
