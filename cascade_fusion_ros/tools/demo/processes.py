"""Our nodes and commands as child processes, for the demo and the benchmark."""

import json
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO


def node_command(name: str, **parameters: object) -> list[str]:
    command = [sys.executable, "-m", "cascade_fusion_ros.nodes.main", name, "--ros-args"]
    for key, value in parameters.items():
        # As JSON, a value stays text whatever YAML would make of it.
        command += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]
    return command


@contextmanager
def running(command: list[str], log: IO[bytes] | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    process = subprocess.Popen(command, stdout=log or sys.stderr, stderr=log)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
