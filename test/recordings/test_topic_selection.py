from types import SimpleNamespace

import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.recordings.topic_selection import choose_cameras, choose_points, thermal_name_warnings

DEPTH_CAMERAS = [
    ["/camera/color/image_raw", "/camera/ir/image_raw", "/camera/depth/image_raw"],
    ["/camera/color/image_raw", "/camera/ir/image_raw"],
    ["/camera/color/image_raw", "/camera/infra1/image_rect_raw"],
    ["/camera/color/image_raw", "/camera/left_ir/image_raw"],
    ["/rgb/image_raw", "/ir/image_raw", "/depth/image_raw"],
    ["/kinect2/hd/image_color", "/kinect2/sd/image_ir", "/kinect2/sd/image_depth"],
    ["/oak/rgb/image_raw", "/oak/stereo/image_raw", "/oak/NIR/image_raw"],
    ["/front/rgb", "/ouster/nearir_image"],
    ["/front/rgb", "/tof/amplitude"],
]


def choose(topics, **given):
    def first_message(name):
        return SimpleNamespace(encoding="bgr8" if "color" in name or "rgb" in name else "mono16")

    return choose_cameras(topics, given, first_message, "it has some")


@pytest.mark.parametrize("topics", DEPTH_CAMERAS)
def test_near_infrared_is_thermal_only_when_asked_for(topics):
    colour, near = topics[:2]
    for given in {}, {"visible": colour}:
        with pytest.raises(InputError, match="--thermal-topic, or go without it with --cameras visible"):
            choose(topics, **given)
        for thermal in "/seek_camera/temperatureImageCelcius", "/camera/thermal/image_raw":
            assert choose([*topics, thermal], **given) == {"visible": colour, "thermal": thermal}
    assert choose(topics, thermal=near) == {"visible": colour, "thermal": near}


@pytest.mark.parametrize("thermal", ["/ir/image_raw", "/ir_camera/image", "/roof/infrared/image"])
def test_a_thermal_camera_of_its_own_is_found_under_the_name_infrared_with_a_warning(thermal):
    assert choose(["/rgb/image_raw", thermal])["thermal"] == thermal
    chosen = choose([*DEPTH_CAMERAS[0], thermal], visible=DEPTH_CAMERAS[0][0])
    (warning,) = thermal_name_warnings(chosen, {})
    assert (chosen["thermal"], "name it with --thermal-topic" in warning.message) == (thermal, True)
    assert thermal_name_warnings(chosen, {"thermal": thermal}) == []


def test_a_16_bit_grey_camera_beside_a_colour_one_must_be_named():
    with pytest.raises(InputError, match="Name it with --thermal-topic"):
        choose(["/rgb/image_raw", "/basler/image_raw"])


def test_the_lidar_is_selected_only_where_there_is_no_doubt():
    assert choose_points(["/ouster/points", "/tracks/points"], "auto") == ("/ouster/points", [])
    assert choose_points(["/ouster/points"], "none") == choose_points([], "auto") == (None, [])
    assert choose_points(["/front", "/rear"], "rear") == ("/rear", [])
    topic, (warning,) = choose_points(["/front", "/rear"], "auto")
    assert (topic, "/front, /rear. Name one with --points-topic" in warning.message) == (None, True)
    with pytest.raises(InputError, match="no scans on /top; the PointCloud2 topics are /front, /rear"):
        choose_points(["/front", "/rear"], "top")


@pytest.mark.parametrize("topic", ["/camera/ir/image_raw", "/camera/infra1/image_rect_raw", "/basler/image_raw"])
def test_a_lone_grey_or_infrared_camera_must_be_named(topic):
    with pytest.raises(InputError, match="cannot tell which camera"):
        choose([topic])
    assert choose([topic], thermal=topic) == {"thermal": topic}
