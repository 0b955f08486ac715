"""Putting together data, network and losses for a config."""

import logging
import math
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from numpy.random import Generator
from torch import nn
from tqdm import tqdm

from cascade_fusion_ros.base.boxes import class_key
from cascade_fusion_ros.base.errors import InputError, ModelError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.networks.adapter_file import NIGHT, AdapterFile
from cascade_fusion_ros.networks.cascades import ARCHITECTURES, to_file, to_module
from cascade_fusion_ros.networks.download import checksum, find_weights
from cascade_fusion_ros.networks.drive import DriveCascade
from cascade_fusion_ros.networks.model_file import ModelFile, load_model
from cascade_fusion_ros.networks.paper import PaperCascade
from cascade_fusion_ros.networks.yolov5 import YoloV5
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.datasets.folders import SampleFiles, check_class_names
from cascade_fusion_ros.tools.training.augment import augment
from cascade_fusion_ros.tools.training.config import TrainingConfig
from cascade_fusion_ros.tools.training.crops import CLASSES, DETECTOR_SIDE, CropSampler
from cascade_fusion_ros.tools.training.data import Sampler, Scenes, Split
from cascade_fusion_ros.tools.training.drive import DriveObjective
from cascade_fusion_ros.tools.training.loop import Recipe
from cascade_fusion_ros.tools.training.mining import find_alarms, warn_of_people
from cascade_fusion_ros.tools.training.night import AdapterObjective, NightObjective, ThermalObjective
from cascade_fusion_ros.tools.training.paper import PaperObjective
from cascade_fusion_ros.tools.training.paper_data import PaperSampler
from cascade_fusion_ros.tools.training.scoring import average_precision, guess_boxes

log = logging.getLogger(__name__)

_MAX_SCORED_FRAMES = 200
_CROPS_PER_VIEW = 3  # crops of false alarms in an epoch, for each view in which it looks for them


@dataclass(frozen=True)
class Sources:
    """What a run is made from, beside its config."""

    split: Split
    calibration: Calibration | None
    start: ModelFile | AdapterFile | None  # of the kind that the config trains
    weights: str  # the stock detector
    model: str  # the `drive` that prepares an adapter's input
    empty: Set[SampleFiles] = frozenset()  # the frames of `split` that show nobody, and have no labels


def make_recipe(config: TrainingConfig, sources: Sources, device: torch.device) -> Recipe:
    torch.manual_seed(config.seed)
    split, start = sources.split, sources.start
    count = sum(map(len, split.training))
    objective: nn.Module
    if config.trains_adapter:
        assert not isinstance(start, ModelFile)
        stock_sha256 = checksum(find_weights(sources.weights))
        objective = _adapter_objective(config, sources, start, stock_sha256)
        export = partial(_to_adapter, config, stock_sha256, _differences(objective))
    else:
        assert not isinstance(start, AdapterFile)
        network = to_module(start) if start else ARCHITECTURES[config.architecture]()
        export, stock_sha256 = partial(_to_model, config), ""
        if isinstance(network, PaperCascade):
            scenes = Scenes(split.training + split.validation, sources.calibration, None)
            crops, held_out = (PaperSampler(sets, scenes, config.crop) for sets in split)
            return Recipe(PaperObjective(network), lambda *_: crops, held_out, count, export)
        assert isinstance(network, DriveCascade)
        objective = _drive_objective(config, sources, network)

    objective.to(device)
    scenes = Scenes(split.training + split.validation, sources.calibration, DETECTOR_SIDE, sources.empty)
    guesses, scored = {}, []
    if config.trains_adapter or config.losses.get("detection"):
        check_class_names(scenes.boxes, CLASSES)
        scored = [files for each in split.validation for files in each if scenes.boxes[files] is not None]
        scored = scored[:: 1 + len(scored) // _MAX_SCORED_FRAMES]
        if isinstance(objective, DriveObjective):
            unlabelled = [files for files, boxes in scenes.boxes.items() if boxes is None]
            for files in tqdm(unlabelled, "guessing boxes", unit="pair", leave=False, mininterval=1):
                guesses[files] = guess_boxes(objective, scenes[files])
        elif not any(box.name == "person" for boxes in scenes.boxes.values() for box in boxes or []):
            raise InputError("the labels hold no class named person, so the detector would learn to find nobody")
        _name_other_classes(scenes)
    training, validation = (CropSampler(sets, scenes, guesses, config) for sets in split)

    def with_alarms(averaged: nn.Module, rng: Generator, crops: int) -> Sampler:
        if not isinstance(averaged, AdapterObjective):
            return training
        views = math.ceil(crops * config.alarm_share / _CROPS_PER_VIEW)
        alarms = find_alarms(averaged, training, views, rng)
        warn_of_people([alarm for alarm in alarms if alarm.source in sources.empty])
        return partial(training, alarms=alarms)

    return Recipe(
        objective,
        with_alarms,
        validation,
        count,
        export,
        partial(augment, variation=config.variation),
        lambda averaged: average_precision(averaged, (scenes[files] for files in scored)),
        stock_sha256,
    )


def _name_other_classes(scenes: Scenes) -> None:
    counts = Counter(box.name for boxes in scenes.boxes.values() for box in boxes or [] if box.name not in CLASSES)
    if counts:
        others = ", ".join(f"{name} ({count})" for name, count in counts.most_common())
        log.warning("only %s are learnt, so these labels are not used: %s", " and ".join(CLASSES), others)


def _stock_detector(weights: str) -> tuple[YoloV5, list[int]]:
    """The network, and the places of person and, if it knows them, cars."""
    detector = load_checkpoint(find_weights(weights))
    names = [class_key(name) for name in detector.names]
    if CLASSES[0] not in names:
        raise ModelError(f"the detector has no class named person; it knows {', '.join(detector.names[:10])}")
    return detector, [names.index(name) for name in CLASSES if name in names]


def _drive_objective(config: TrainingConfig, sources: Sources, network: DriveCascade) -> DriveObjective:
    """Without the detection loss, `drive` trains on its picture losses alone and needs no detector."""
    detector = None
    if config.losses.get("detection"):
        detector, classes = _stock_detector(sources.weights)
        detector.keep_classes(classes)
    return DriveObjective(network, detector, config)


def _adapter_objective(
    config: TrainingConfig, sources: Sources, start: AdapterFile | None, stock_sha256: str
) -> AdapterObjective:
    stock, classes = _stock_detector(sources.weights)
    if start and start.stock_sha256 != stock_sha256:
        raise ModelError(f"--init was trained from other detector weights than {find_weights(sources.weights)}")
    if config.architecture != NIGHT:
        return ThermalObjective(stock, classes, start, config.settled_layers)
    drive = to_module(load_model(sources.model))
    if not isinstance(drive, DriveCascade):
        raise InputError(f"an adapter reads what a drive model prepares, and {sources.model} is not one")
    return NightObjective(stock, classes, start, drive, config.settled_layers)


def _to_model(config: TrainingConfig, objective: nn.Module, path: Path) -> None:
    to_file(objective.get_submodule("network"), config.model_dump()).save(path)


def _differences(objective: nn.Module) -> dict[str, Array]:
    assert isinstance(objective, AdapterObjective)
    return {name: x.detach().cpu().numpy() for name, x in objective.differences().items()}


def _to_adapter(
    config: TrainingConfig, stock_sha256: str, start: dict[str, Array], objective: nn.Module, path: Path
) -> None:
    """A share of the start brings back some of what fine-tuning has forgotten."""
    differences = {name: x + config.start_share * (start[name] - x) for name, x in _differences(objective).items()}
    AdapterFile(differences, config.model_dump(), stock_sha256).save(path)
