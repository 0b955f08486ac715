"""Errors whose message is written for the user: one line, with the cause and the remedy."""

from pydantic import ValidationError

from cascade_fusion_ros.base.causes import Cause


class FusionError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(FusionError, ValueError):
    """An image, file or setting that cannot be used."""


class FrameError(InputError):
    """One frame that cannot be used. `cause` is the key that it is counted under."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class ModelError(FusionError, RuntimeError):
    """A model that cannot be loaded or run."""


class DeviceLostError(ModelError):
    """The device serves this process no more, so a node must end and be started again."""


def one_line(error: BaseException) -> str:
    """The message of any error, on one line."""
    if isinstance(error, ValidationError):
        return "; ".join(
            f"{'.'.join(map(str, item['loc']))}: {item['msg']}".replace("Value error, ", "").lstrip(": ")
            for item in error.errors()
        )
    return " ".join(str(error).split()) or type(error).__name__


def printable(line: str) -> str:
    """Names come from a bag or the network, and a control character in one must not reach the terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line)
