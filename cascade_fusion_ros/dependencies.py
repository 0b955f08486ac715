"""Saying which Python lacks a package: colcon often writes another one into a script than expected."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def explained_imports() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{error} (in {sys.executable}). Source ROS, and build with the Python that has the "
            "requirements: 'python -m colcon build'",
            name=error.name,
        ) from None
