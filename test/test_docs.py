"""The manual, the example config and the RViz config stay in step with the code."""

import ast
import json
import re

import pytest
import yaml

from cascade_fusion_ros.base.settings import DetectorNodeSettings, FusionNodeSettings, leaves, limits
from cascade_fusion_ros.cli.main import COMMANDS

from support import ROOT

NODES = {"fusion_node": FusionNodeSettings, "detector_node": DetectorNodeSettings}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = ROOT / "docs/nodes.md"


def parameter_table(settings):
    rows = ["| parameter | default | range | meaning |", "| --- | --- | --- | --- |"]
    for name, field in leaves(settings):
        bounds = "{} to {}".format(*limits(field)) if limits(field) else ""
        rows.append(f"| `{name}` | `{json.dumps(field.default)}` | {bounds} | {field.description} |")
    return "\n".join(rows) + "\n\n"


@pytest.mark.parametrize("node", NODES)
def test_parameters_are_listed(node):
    assert parameter_table(NODES[node]) in REFERENCE.read_text(), (
        f"the table should be:\n{parameter_table(NODES[node])}"
    )
    example = yaml.safe_load((ROOT / "config/params.yaml").read_text())
    assert example[f"/**/{node}"]["ros__parameters"] == NODES[node]().model_dump()


def test_topics_are_listed(rig, weights):
    rig.start()
    rig.start("detector_node", weights=str(weights))
    unlisted = r"/rosout|/parameter_events|/transition_event|(image_raw|fused/image)/compressed"
    for node in NODES:
        section = REFERENCE.read_text().partition(f"## {node}")[2].partition("| parameter")[0]
        listed = {(way, "/" + name.lstrip("/")) for name, way in re.findall(r"^\| `(\S+)` \| (in|out) ", section, re.M)}
        real = {("in", name) for name, _ in rig.node.get_subscriber_names_and_types_by_node(node, "/")}
        real |= {("out", name) for name, _ in rig.node.get_publisher_names_and_types_by_node(node, "/")}
        assert listed == {item for item in real if not re.search(unlisted, item[1])}


@pytest.mark.parametrize("name", ["fusion", "replay"])
def test_launch_arguments_are_listed(name):
    tree = ast.parse((ROOT / f"launch/{name}.launch.py").read_text())
    (arguments,) = (x.value for x in tree.body if isinstance(x, ast.Assign) and x.targets[0].id == "ARGUMENTS")
    section = REFERENCE.read_text().partition(f"## {name}.launch.py")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", section, re.M) == list(ast.literal_eval(arguments))


def test_rviz_shows_topics_that_exist_in_a_frame_that_launch_provides():
    manager = yaml.safe_load((ROOT / "config/fusion.rviz").read_text())["Visualization Manager"]
    topics = [display["Topic"]["Value"] for display in manager["Displays"] if "Topic" in display]
    assert all(f"| `{topic}` | out " in REFERENCE.read_text() for topic in topics)
    assert (
        f'"--frame-id", "{manager["Global Options"]["Fixed Frame"]}"' in (ROOT / "launch/fusion.launch.py").read_text()
    )


def test_troubleshooting_quotes_real_messages():
    source = " ".join(path.read_text() for path in ROOT.glob("cascade_fusion_ros/**/*.py"))
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    quoted = re.findall(r"`(.*?)`", " ".join(first_cells))
    assert len(quoted) > 20
    assert [text for text in quoted if text not in source] == []


def test_every_command_is_described_and_every_link_leads_somewhere():
    text = " ".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if f"cascade-fusion {name}" not in text] == []
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [link for link in links if not link.exists()] == []
