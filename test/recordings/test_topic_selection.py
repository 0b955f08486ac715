from types import SimpleNamespace

import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.recordings.topic_selection import choose_cameras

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
def test_near_infrared_is_heat_only_when_asked_for(topics):
    colour, near = topics[:2]
    for given in {}, {"visible": colour}:
        with pytest.raises(InputError, match="--thermal-topic, or go without it with --cameras visible"):
            choose(topics, **given)
        for heat in "/seek_camera/temperatureImageCelcius", "/camera/thermal/image_raw":
            assert choose([*topics, heat], **given) == {"visible": colour, "thermal": heat}
    assert choose(topics, thermal=near) == {"visible": colour, "thermal": near}


@pytest.mark.parametrize("heat", ["/ir/image_raw", "/ir_camera/image", "/roof/infrared/image", "/seek/image"])
def test_a_thermal_camera_of_its_own_is_found_under_a_vague_name(heat):
    assert choose(["/rgb/image_raw", heat])["thermal"] == heat
    assert choose([*DEPTH_CAMERAS[0], heat], visible=DEPTH_CAMERAS[0][0])["thermal"] == heat


@pytest.mark.parametrize("topic", ["/camera/ir/image_raw", "/camera/infra1/image_rect_raw"])
def test_a_lone_infrared_camera_must_be_named(topic):
    with pytest.raises(InputError, match="cannot tell which camera"):
        choose([topic])
    assert choose([topic], thermal=topic) == {"thermal": topic}
