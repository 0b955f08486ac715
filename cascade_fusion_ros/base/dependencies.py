"""Import errors that name the interpreter, because colcon often gives a script an unexpected one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def explained_imports() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        remedy = "Source ROS, and build with the Python of 'make setup': run that in our source folder, then colcon"
        if error.name == "torch":
            remedy = "Training, export and CUDA need PyTorch 2.5 or later; install the build for this machine"
        raise ImportError(f"{error} (in {sys.executable}). {remedy}", name=error.name) from None
