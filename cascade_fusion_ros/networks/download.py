"""Detector weights in the user's cache. They are GPL/AGPL, so they never ship with the package."""

import hashlib
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import platformdirs

from cascade_fusion_ros.base.errors import ModelError, one_line

URL = "https://github.com/ultralytics/yolov5/releases/download/v7.0/yolov5n.pt"
SHA256 = "4f180cf23ba0717ada0badd6c685026d73d48f184d00fc159c2641284b2ac0a3"
LICENCE = "These weights are Ultralytics': GPL-3.0 when released, and YOLOv5 is AGPL-3.0 now."


def cache_folder() -> Path:
    return platformdirs.user_cache_path("cascade_fusion_ros")


def cached_weights() -> Path:
    return cache_folder() / "yolov5n.pt"


def checksum(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error


def find_weights(weights: str) -> Path:
    """The given file or, for '' and 'yolov5n', the downloaded one. This never downloads."""
    downloaded = weights in ("", "yolov5n")
    path = cached_weights() if downloaded else Path(weights).expanduser()
    if not path.is_file():
        if downloaded:
            raise ModelError("no detector weights: give a file as weights, or run 'cascade-fusion download yolov5n'")
        raise ModelError(f"the detector weights {path} do not exist")
    # With any other checksum they would pass for the user's own, and run without the adapter.
    if path.resolve() == cached_weights().resolve() and checksum(path) != SHA256:
        raise ModelError(f"the downloaded weights {path} are damaged; run 'cascade-fusion download yolov5n' again")
    return path


def download(source: str = URL, timeout_s: float | None = None) -> Path:
    """Fill the cache with yolov5n from a URL or a local file, unless an intact copy is there already.

    A file with another checksum is not kept. `timeout_s` is how long a web server may stay silent.
    """
    import pooch

    target, address = cached_weights(), urlparse(source)
    downloader: Any = pooch.HTTPDownloader(timeout=timeout_s) if timeout_s else None
    if address.scheme in ("", "file"):
        file = Path(unquote(address.path) if address.scheme else source).expanduser()
        downloader = lambda _url, output, _pooch: shutil.copyfile(file, output)  # noqa: E731
    try:
        return Path(pooch.retrieve(source, f"sha256:{SHA256}", target.name, target.parent, downloader=downloader))
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot download {source}: {one_line(error)}") from error
