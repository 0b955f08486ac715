"""The manual, the example config and the RViz config stay in step with the code."""

import json
import re

import yaml

from cascade_fusion_ros.base.parameters import GROUND, NODES, Parameters
from cascade_fusion_ros.base.settings import flatten, limits
from cascade_fusion_ros.cli.main import COMMANDS

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = ROOT / "docs/nodes.md"
PARAMETERS = ROOT / "docs/parameters.md"


def parameter_table(fields):
    rows = ["| parameter | default | range | meaning |", "| --- | --- | --- | --- |"]
    for name, field in fields.items():
        bounds = "{} to {}".format(*limits(field)) if limits(field) else ""
        rows.append(f"| `{name}` | `{json.dumps(field.default)}` | {bounds} | {field.description} |")
    return "\n".join(rows) + "\n\n"


def tables():
    """The parameters of all nodes, and then those that each node adds."""
    shared = {name: x for name, x in NODES["fusion_node"].items() if all(name in own for own in NODES.values())}
    assert GROUND.keys() <= shared.keys()
    added = ({name: x for name, x in own.items() if name not in shared} for own in NODES.values())
    return [parameter_table(fields) for fields in (shared, *added)]


def test_parameters_are_listed():
    for table in tables():
        assert table in PARAMETERS.read_text() + "\n", f"the table should be:\n{table}"
    example = yaml.safe_load((ROOT / "config/params.yaml").read_text())
    for node in NODES:
        assert flatten(example[f"/**/{node}"]["ros__parameters"]) == Parameters().values(node)


def test_topics_are_listed(rig, weights):
    rig.start()
    rig.start("detector_node", weights=str(weights))
    rig.start("tracker_node")
    unlisted = r"/objects|/rosout|/parameter_events|/transition_event|(image_raw|fused/image)/compressed"
    for node in NODES:
        section = REFERENCE.read_text().partition(f"## {node}")[2].partition("\n## ")[0]
        rows = re.findall(r"^\| (`.*`) \| (in|out) ", section, re.M)
        listed = {(way, "/" + name.lstrip("/")) for names, way in rows for name in re.findall(r"`(\S+)`", names)}
        real = {("in", name) for name, _ in rig.node.get_subscriber_names_and_types_by_node(node, "/")}
        real |= {("out", name) for name, _ in rig.node.get_publisher_names_and_types_by_node(node, "/")}
        assert listed - {("out", "/objects")} == {item for item in real if not re.search(unlisted, item[1])}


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


def test_every_link_to_a_heading_leads_to_one():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())]
    broken = [(page.name, to, name) for page, to, name in links if name not in anchors(page.parent / (to or page.name))]
    assert broken == []
