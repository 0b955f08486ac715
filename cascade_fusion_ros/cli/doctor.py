"""cascade-fusion doctor."""

import os
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.dependencies import explained_imports
from cascade_fusion_ros.base.errors import FusionError, one_line, printable
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import add_points
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.pipeline.faults import with_transport
from cascade_fusion_ros.pipeline.perception import PerceptionStage
from cascade_fusion_ros.tools.doctor import findings
from cascade_fusion_ros.tools.doctor.advice import advice
from cascade_fusion_ros.tools.doctor.excerpt import Excerpt
from cascade_fusion_ros.tools.doctor.trial import trials
from cascade_fusion_ros.tools.recordings.bag_source import BagSource


class _Observed(NamedTuple):
    excerpt: Excerpt
    qos: dict[Camera, str]
    errors: list[Fault]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, nargs="?", help="a bag (default: listen to the running system)")
    parser.add_argument(
        "--seconds", type=options.positive, default=5.0, help="how much of the cameras to read (default: 5)"
    )
    parser.add_argument("--weights", metavar="FILE", help="YOLOv5 weights (default: the downloaded ones)")
    options.add_topics(parser)
    add_points(parser)
    options.add_pipeline(parser)


def _read(arguments: Namespace, parameters: Parameters) -> _Observed:
    topics = arguments.visible_topic, arguments.thermal_topic
    with closing(BagSource(arguments.bag, *topics, parameters.fusion.cameras, arguments.points)) as source:
        excerpt = Excerpt(source, arguments.seconds)
        offers = {
            camera: {x.reliability.name for topic in source.files.counts if topic.name == name for x in topic.qos}
            for camera, name in source.names.items()
        }
        qos = {camera: " and ".join(sorted(names)).lower() for camera, names in offers.items()}
        damage = excerpt.damage or "; ".join(source.files.problems)
        return _Observed(excerpt, qos, [Fault(Cause.SOURCE, Level.ERROR, damage)] if damage else [])


def _listen(arguments: Namespace, parameters: Parameters) -> _Observed:
    from cascade_fusion_ros.nodes.context import ros_context
    from cascade_fusion_ros.tools.doctor.live_source import LiveSource

    topics = {camera: getattr(arguments, f"{camera}_topic") for camera in CAMERAS}
    with ros_context(), closing(LiveSource(topics, arguments.points, parameters, arguments.seconds)) as source:
        return _Observed(Excerpt(source, arguments.seconds), source.qos(), source.errors())


def _detector(parameters: Parameters) -> tuple[DetectorSettings | None, str, list[Fault]]:
    """Its settings if it loads, and what to say of it."""
    if parameters.detector is None:
        return None, "no weights; 'cascade-fusion download yolov5n' fetches them", []
    try:
        with explained_imports():
            detector = PerceptionStage(parameters.detector).detector
    except (FusionError, ImportError) as error:
        return None, "it does not load", [Fault(Cause.DETECTOR, Level.ERROR, one_line(error))]
    return parameters.detector, f"{detector.model_name} on {detector.description}", []


def _show(heading: str, text: str) -> None:
    print(f"{heading:10}{printable(text)}", flush=True)


def run(arguments: Namespace) -> int:
    parameters = options.parameters(arguments, "" if cached_weights().is_file() else None)
    # First, because it often explains why no camera is found, and because starting ROS sets our profile.
    rows, faults = findings.dds(os.environ)
    for row in rows:
        _show(*row)
    observed = _read(arguments, parameters) if arguments.bag else _listen(arguments, parameters)
    if len(observed.excerpt.names) == 1:
        parameters = parameters.changed({"cameras": next(iter(observed.excerpt.names))})
    faults += [*observed.errors, *observed.excerpt.warnings]
    for row in findings.cameras(observed.excerpt, observed.qos):
        _show(*row)

    done, remedies = trials(observed.excerpt, parameters)
    detector, description, refusals = _detector(parameters)
    for row in (
        *findings.pipeline(done[-1], remedies),
        findings.lidar(observed.excerpt, done[-1]),
        ("detector", description),
    ):
        _show(*row)
    # A remedy can uncover a further fault. Each is reported in the words of the first trial that had it.
    met = {cause: fault for trial in reversed(done) for cause, fault in trial.faults.items()}
    faults += refusals + [
        fault
        if cause in done[-1].faults
        else fault._replace(message=f"{fault.message} (gone with the parameters below)")
        for cause, fault in met.items()
    ]
    best_effort = [camera for camera, qos in observed.qos.items() if "best_effort" in qos and not arguments.bag]
    faults = [with_transport(fault, best_effort) for fault in faults]
    print()
    for fault in sorted(faults, key=lambda fault: -fault.level):
        _show("error" if fault.level == Level.ERROR else "warning", fault.message)
    if not faults:
        print("No faults were found.")

    bag = arguments.bag and arguments.bag.absolute()
    for paragraph in advice(observed.excerpt, bag, parameters.changed(remedies), done[-1], detector):
        print(f"\n{paragraph}")
    return int(any(fault.level == Level.ERROR for fault in faults))
