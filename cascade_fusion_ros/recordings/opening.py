"""Telling from paths what kind of recording they are."""

from collections.abc import Sequence
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.datasets.folders import THERMAL_NAMES, VISIBLE_NAMES, PairFiles, find_pairs, match_folders
from cascade_fusion_ros.datasets.moments import check_distinct
from cascade_fusion_ros.recordings import video
from cascade_fusion_ros.recordings.bag_files import is_bag
from cascade_fusion_ros.recordings.bag_source import BagSource
from cascade_fusion_ros.recordings.folder import FolderSource
from cascade_fusion_ros.recordings.source import Source


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def still_pairs(visible: Path, thermal: Path) -> list[PairFiles]:
    """From two images or two folders."""
    for path in (visible, thermal):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    if visible.is_dir() != thermal.is_dir() or is_video(visible) != is_video(thermal):
        raise InputError(f"{visible} and {thermal} must be two images, two folders or two videos")
    return match_folders(visible, thermal) if visible.is_dir() else [PairFiles(visible.stem, visible, thermal)]


def open_source(paths: Sequence[Path], fps: float = 30, topics: tuple[str | None, str | None] = (None, None)) -> Source:
    """One path is a bag, or a folder with both cameras. Two are the visible and the thermal one."""
    if len(paths) > 2:
        raise InputError("give one recording, or the visible and the thermal one")
    if len(paths) == 2:
        check_distinct(*paths)
        return video.VideoSource(*paths) if all(map(is_video, paths)) else FolderSource(still_pairs(*paths), fps)
    if not paths[0].is_dir() or is_bag(paths[0]):
        return BagSource(paths[0], *topics)
    videos = [
        x
        for names in (VISIBLE_NAMES, THERMAL_NAMES)
        for x in paths[0].iterdir()
        if is_video(x) and x.stem.lower() in names
    ]
    if len(videos) == 2 and videos[0].stem.lower() in VISIBLE_NAMES and videos[1].stem.lower() in THERMAL_NAMES:
        return video.VideoSource(*videos)
    return FolderSource(find_pairs(paths[0]), fps)
