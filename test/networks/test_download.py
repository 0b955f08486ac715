"""Filling the weights cache without a network."""

import pytest

from cascade_fusion_ros.networks.download import cached_weights

from support import cli


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("as_url", [False, True])
def test_a_local_file_fills_the_cache(weights, tmp_path, as_url):
    (copy := tmp_path / "my weights.pt").write_bytes(weights.read_bytes())
    assert cli("download", "yolov5n", "--url", copy.as_uri() if as_url else copy) == 0
    assert cached_weights().read_bytes() == weights.read_bytes()


@pytest.mark.parametrize(("name", "cause"), [("other.pt", "SHA256"), ("absent.pt", "No such file")])
def test_a_wrong_local_file_is_not_kept(tmp_path, capsys, name, cause):
    (tmp_path / "other.pt").write_bytes(b"other")
    assert cli("download", "yolov5n", "--url", tmp_path / name) == 1
    assert cause in capsys.readouterr().err
    assert not cached_weights().exists()
