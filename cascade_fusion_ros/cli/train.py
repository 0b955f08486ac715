"""cascade-fusion train: trains or fine-tunes a fusion model or an adapter for the detector."""

import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import scratch_folder
from cascade_fusion_ros.base.settings import DEFAULT_MODEL
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.inference.devices import choose_device
from cascade_fusion_ros.networks.adapter_file import NIGHT, NIGHT_FAST, AdapterFile
from cascade_fusion_ros.networks.model_file import ModelFile
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.datasets.folders import find_sets
from cascade_fusion_ros.tools.outputs import GrowingFolder, Outputs
from cascade_fusion_ros.tools.recordings.source_factory import open_source
from cascade_fusion_ros.tools.training import loop, soiling
from cascade_fusion_ros.tools.training.checkpoint import stored_config
from cascade_fusion_ros.tools.training.config import (
    ADAPTER,
    CHECKPOINT,
    HISTORY,
    MODEL,
    NAMED,
    THERMAL,
    TrainingConfig,
    load_config,
    resumed_config,
)
from cascade_fusion_ros.tools.training.data import Sets, split_sets
from cascade_fusion_ros.tools.training.negatives import store_frames
from cascade_fusion_ros.tools.training.recipes import Sources, load_start, make_recipe
from cascade_fusion_ros.tools.training.validation import compared_figures

log = logging.getLogger(__name__)

_FINE_TUNING = {"drive": "drive-tune", "paper": "paper", NIGHT: "night-tune", THERMAL: THERMAL}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, nargs="*", help="data sets; where one has splits, only 'train' is used")
    parser.add_argument(
        "--nobody", type=Path, action="append", default=[], metavar="PATH",
        help="a folder, video or bag with nobody in it, in which an adapter finds false alarms to learn from",
    )  # fmt: skip
    parser.add_argument("--params-file", type=Path, metavar="FILE", help="the nodes' parameters, to read --nobody with")
    options.add_cameras(parser)
    options.add_topics(parser)
    parser.add_argument("--output", type=Path, required=True, help=f"the run's folder, which gets {MODEL} or {ADAPTER}")
    parser.add_argument(
        "--config", help=f"{', '.join(NAMED)}, soiling, or a YAML file (default: drive, or what suits --init)"
    )
    parser.add_argument("--init", metavar="MODEL", help="fine-tune this model or adapter instead of starting afresh")
    parser.add_argument(
        "--weights", default="", metavar="FILE", help="the YOLOv5 .pt that drive trains through and an adapter changes"
    )
    parser.add_argument("--model", default=DEFAULT_MODEL, help="the drive model that prepares an adapter's input")
    parser.add_argument("--calibration", type=Path, metavar="FILE", help="for pairs that are not aligned yet")
    parser.add_argument("--resume", action="store_true", help="continue from the checkpoint in --output")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--without", action="append", default=[], metavar="LOSS", help="switch a loss term off")
    parser.add_argument(
        "--set",
        type=options.assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any entry of the config",
    )
    parser.add_argument("--device", default="auto")


def run(arguments: Namespace) -> None:
    if soiling.is_soiling_config(arguments.config):
        print(f"wrote {soiling.run(arguments)}")
        return
    start = load_start(arguments.init) if arguments.init else None
    config = _config(arguments, start)
    output = open_run(arguments, config.result)

    device = _device(arguments.device)
    calibration = Calibration.load(arguments.calibration) if arguments.calibration else None
    sets = _sets(arguments.data, config)
    with _empty_sets(arguments, config) as empty:
        split = split_sets(sets + empty, config.validation_share)
        trained, held_out = (sum(map(len, each)) for each in split)
        print(f"training {config.architecture} on {device}: {trained} frames, {held_out} held out", flush=True)
        sources = Sources(split, calibration, start, arguments.weights, arguments.model, set().union(*empty))
        recipe = make_recipe(config, sources, torch.device(device))
        outcome = loop.train(recipe, config, output, torch.device(device))
    if outcome:
        print(f"wrote {outcome.path}")
        _report(outcome, held_out, start_known=bool(start or config.distils or not arguments.resume))


def open_run(arguments: Namespace, result: str) -> GrowingFolder:
    """`result` is MODEL or ADAPTER. With --resume, the run's three files may be replaced."""
    folder, resume, names = arguments.output, arguments.resume, [CHECKPOINT, HISTORY, result]
    if not resume and any((folder / name).exists() for name in (CHECKPOINT, MODEL, ADAPTER)):
        raise InputError(f"{folder} already holds a run; pass --resume, or choose another folder")
    return Outputs(arguments).growing(folder, "run", names, resume=resume, named=names if resume else ())


def _report(outcome: loop.Outcome, held_out: int, *, start_known: bool) -> None:
    """A run that is resumed without its --init does not know the weights that it started from."""
    figures = compared_figures(outcome.before, outcome.after)
    print(f"{f'validation on {held_out} held-out frames':<36} {'before':>8} {'after':>8}")
    for name in figures:
        before = f"{outcome.before[name]:.2f}" if start_known else "unknown"
        print(f"{name.replace('_', ' '):<36} {before:>8} {outcome.after[name]:>8.2f}")
    if start_known and (worse := [name.replace("_", " ") for name, got_worse in figures.items() if got_worse]):
        log.warning(
            "validation got worse (%s); check the labels, and compare the result with 'cascade-fusion evaluate' "
            "on another drive before you use it",
            ", ".join(worse),
        )


def _device(request: str) -> str:
    """Under torchrun, each process touches its own card alone."""
    if "LOCAL_RANK" in os.environ and request != "cpu" and torch.cuda.is_available():
        request = f"cuda:{os.environ['LOCAL_RANK']}"
    device = choose_device(request)
    if device != "cpu":
        torch.cuda.set_device(device)
    return device


def _config(arguments: Namespace, start: ModelFile | AdapterFile | None) -> TrainingConfig:
    overrides: dict[str, object] = dict(arguments.set) | {f"losses.{name}": 0 for name in arguments.without}
    overrides |= {name: value for name in ("seed", "epochs") if (value := getattr(arguments, name)) is not None}
    kind = None
    if start:
        thermal_only = start.config.get("architecture") == THERMAL
        kind = start.architecture if isinstance(start, ModelFile) else THERMAL if thermal_only else NIGHT
    if arguments.resume:
        config = resumed_config(stored_config(arguments.output / CHECKPOINT), arguments.config, overrides)
    else:
        config = load_config(arguments.config or (_FINE_TUNING[kind] if kind else DEFAULT_MODEL), overrides)
    if kind and kind != config.architecture:
        raise InputError(f"--init is a {kind} model, but the config is for {config.architecture}")
    if config.distils and not config.teacher:
        # The config records the teacher, so that a resumed run finds it again.
        teacher = arguments.init or NIGHT
        shipped = teacher in (NIGHT, NIGHT_FAST)
        config = config.model_copy(
            update={"teacher": teacher if shipped else str(Path(teacher).expanduser().resolve())}
        )
    if config.start_share and not isinstance(start, AdapterFile):
        raise InputError("start_share blends an adapter with the one that its run began with; give that as --init")
    return config


def _sets(roots: list[Path], config: TrainingConfig) -> Sets:
    """A fusion model learns from pairs. An adapter learns from labelled frames, which may be from one camera.

    A pruned adapter also learns from unlabelled frames, which its teacher labels.
    """
    if not roots:
        raise InputError("give a data set; from --nobody alone, the detector would learn to find nobody")
    if not config.trains_adapter:
        return [list(pairs) for root in roots for pairs in find_sets(root, "train")]
    sets = []
    for root in roots:
        found = find_sets(root, "train", single=True)
        labelled = found if config.pruning and config.distils else [[x for x in each if x.labels] for each in found]
        usable = [[x for x in each if x.thermal or config.architecture == NIGHT] for each in labelled]
        if left_out := sum(map(len, found)) - sum(map(len, usable)):
            lack = "labels" if config.architecture == NIGHT else "labels or no thermal image"
            log.warning("ignoring %d frames in %s: they have no %s", left_out, root, lack)
        sets += usable
    if not any(sets):
        raise InputError(f"{config.architecture} learns from labelled frames, and there are none that it can use")
    return sets


@contextmanager
def _empty_sets(arguments: Namespace, config: TrainingConfig) -> Iterator[Sets]:
    """The frames of each --nobody, in files that last for the block."""
    if not arguments.nobody:
        yield []
        return
    if not config.trains_adapter:
        raise InputError(f"--nobody teaches a detector, and {config.architecture} is none; pass --init {NIGHT}")
    # --set is the config's here, and --weights the detector's.
    given = {name: getattr(arguments, name) for name in ("params_file", "cameras", "calibration")}
    parameters = options.fusion_parameters(Namespace(set=[("device", "cpu")], **given))
    topics, sets = (arguments.visible_topic, arguments.thermal_topic), []
    with scratch_folder(arguments.output) as folder:
        for index, path in enumerate(arguments.nobody):
            with closing(open_source([path], topics=topics, cameras=parameters.fusion.cameras)) as source:
                frames = store_frames(source, str(path), parameters, folder / str(index))
            sets.append([x for x in frames if x.thermal or config.architecture == NIGHT])
            print(f"{len(sets[-1])} frames of nobody from {path}")
        yield sets
