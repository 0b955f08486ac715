"""The tone curve from one thermal frame's counts to grey levels: a histogram equalisation that is weighted by detail.

Sky, a border or an exhaust lies far from the scene in counts, and a straight line through all of them leaves the people
few grey levels. So the sorted counts are cut into bands that hold equally many pixels. The curve has one slope where
a band shows detail, and is nearly level across the rest.

A window is one float32 vector: a head of three entries, then rising counts, then the grey at each of them. The head
holds the sign that makes hot things high, the value that means no data, and the scene's contrast between near pixels.

`scene_window` and `curve` take NumPy or PyTorch as `xp`. They have fixed shapes and never branch on a value, so the
CPU, a CUDA graph and an exported file all run these same lines.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

HUGE = 1e30
SIGN, NO_DATA, CONTRAST = range(3)
HEAD = 3

_BANDS, _BAND_SIZE = 16, 100
_SAMPLES = _BANDS * _BAND_SIZE  # TensorRT sorts 3,840 values at most
_KNEE = 205  # the grey of the scene's warm end
_TAIL = {0: _KNEE, 0.5: 220, 1.5: 232, 4: 246, 16: 255}  # greys by spans above it, so that hot things keep their shape
_SCENE_KNOTS = 1 + 2 * _BANDS + len(_TAIL)
_JPEG_STEP = 257  # counts between the levels that are left of a 16-bit image sent as JPEG
_GLOW = 3  # samples of glow that halve the warm reach
_NOISE_SPAN = 175  # times the smoothest band's detail, which keeps a flat scene's noise under 4 grey levels

# These are in units of the scene's contrast.
_WARM_REACH = 140  # how far above its background a person may be
_COLD_REACH = 3  # how much is kept just below a band with detail
_MIN_SPAN = 50


def knots(window: Any) -> tuple[Any, Any]:
    """The signed counts at which the curve bends, and their greys."""
    middle = (int(window.shape[0]) + HEAD) // 2
    return window[HEAD:middle], window[middle:]


def with_all_knots(window: Any) -> Any:
    """The same curve in an array of the length of a scene's window, so that one CUDA graph takes either."""
    filled = np.arange(_SCENE_KNOTS)
    return np.concatenate([window[:HEAD], *(part.take(filled, mode="clip") for part in knots(window))])


def curve(xp: Any, thermal: Any, window: Any, searchsorted: Callable[[Any, Any], Any]) -> Any:
    """Grey from 0 to 255, not yet rounded. What is no data is black. ONNX has no `searchsorted` of its own."""
    counts, greys = knots(window)
    widths, rises = (counts[1:] - counts[:-1]).clip(1e-6, HUGE), greys[1:] - greys[:-1]
    known = (abs(thermal) < HUGE) & (thermal != window[NO_DATA])
    signed = xp.where(known, thermal * window[SIGN], 0.0)
    piece = searchsorted(counts[1:-1], signed)
    passed = ((signed - counts[piece]) / widths[piece]).clip(0, 1)
    return xp.where(known, greys[piece] + passed * rises[piece], 0.0)


def scene_window(xp: Any, thermal: Any, *, counts: bool, black_hot: bool) -> Any:
    """The window for one cropped frame of floats. `counts` says that the camera gave integers."""
    return sample_window(xp, sample(thermal), counts=counts, black_hot=black_hot)


def sample(thermal: Any) -> list[Any]:
    """A grid of pixels, between the grids that lie a little to its left and right."""
    height, width = int(thermal.shape[0]), int(thermal.shape[1])
    across = math.ceil(width / min(width, math.sqrt(_SAMPLES * width / height), _SAMPLES))
    down = math.ceil(height / (_SAMPLES // math.ceil(width / across)))
    apart = min(max(1, width // 128), (width - 1) // 2)
    return [thermal[down // 2 :: down, k * apart : width - (2 - k) * apart : across] for k in range(3)]


def sample_window(xp: Any, grids: list[Any], *, counts: bool, black_hot: bool) -> Any:
    """The window for a `sample` of floats. Its counts are HUGE if the sample holds no number."""
    left, values, right = (grid.reshape(-1) for grid in grids)
    # This is small beside an edge and on a slope, so the horizon and a graded sky show no detail.
    before, after = values - left, values - right
    detail = xp.minimum(xp.minimum(abs(before), abs(after)), abs(before + after))
    no_data, known = _valid_samples(xp, values, black_hot=black_hot)
    values = xp.where(known, -values if black_hot else values, HUGE)

    if xp is np:  # equal counts must stay in their order, as they do in ONNX
        indices, order = np.arange(_SAMPLES), values.argsort(kind="stable")
    else:
        indices, order = xp.arange(_SAMPLES, device=values.device), values.argsort()
    order = order[indices * known.sum() // _SAMPLES].reshape(_BANDS, _BAND_SIZE)
    bands, detail = values[order], xp.where(detail < HUGE, detail, 0.0)[order].sum(1) / _BAND_SIZE
    if counts:
        levels = bands[:, 0] / _JPEG_STEP
        detail = detail + xp.where(abs(levels - levels.round()).sum() < 1e-3, _JPEG_STEP / 16, 0.25)
    else:
        detail = detail + 1e-6 * (abs(bands[_BANDS // 2, 0]) + 1)
    contrast, *parts = _fit_knots(xp, bands, detail)
    return xp.concatenate([0 * contrast + (-1 if black_hot else 1), no_data[None], contrast, *parts])


def _valid_samples(xp: Any, values: Any, *, black_hot: bool) -> tuple[Any, Any]:
    """The value that must be shown black although it is hot, or else HUGE, and which samples show the scene."""
    size, (coldest, hottest) = int(values.shape[0]), (65535.0, 0.0) if black_hot else (0.0, 65535.0)
    finite, filled = abs(values) < HUGE, values == hottest
    # A scene that saturates has values just below the hottest too, and a border has not.
    count, near = filled.sum(), (abs(values - hottest) < 2048).sum()
    border = (50 * count > size) & (20 * near < 21 * count)
    known = finite & (values != coldest) & (values != -9999) & ~(filled & border)
    enough = 25 * known.sum() > size
    return xp.where(border & enough, hottest, HUGE), known | (finite & ~enough)


def _fit_knots(xp: Any, bands: Any, detail: Any) -> list[Any]:
    """The scene's contrast, then the knots' counts and greys in pieces, from each band's counts and detail."""
    starts = bands[:, 0]
    ranked = detail[detail.argsort()]
    steps = starts[1:] - starts[:-1]
    # These ranks are the ground's even under 70% of sky, and not those of a person or the sun.
    typical = ranked[-6:-2].sum() / 4
    weight = (xp.minimum(detail, typical) / typical) ** 2
    contrast = xp.maximum(typical, steps[steps.argsort()][2] / 4)  # a smooth scene has its slopes at least
    below = weight.cumsum(0)
    # People are mostly warmer than what is around them, so the more detail lies below a band, the further it reaches.
    warm_weight = (below / below[-1]) ** 4
    rises = bands - starts[:, None]
    reach = _WARM_REACH * contrast
    # What goes on rising far beyond that is a glow, such as the sun's.
    glow = ((rises[-1] > 1.5 * reach) & (rises[-1] < 4 * reach)).sum()
    reaches = reach * warm_weight / (1 + glow / _GLOW)

    # A band keeps the full slope first as far as it has pixels within reach, and last just below the next band.
    first = xp.amax(xp.where(rises <= reaches[:, None], rises, 0.0), 1)
    widths = xp.concatenate([steps, first[-1:]])
    cold = _COLD_REACH * contrast * weight
    # What a flat scene leaves over is for people too small to be in the sample, so most of it goes to the warm side.
    used = xp.minimum(widths, first + cold).sum()
    least = xp.maximum(_MIN_SPAN * contrast, _NOISE_SPAN * ranked[0] - used / 2)
    spare = least - xp.minimum(least, used)
    cold = xp.concatenate([cold[:2] + spare / 8, cold[2:]])
    last = xp.minimum(widths - first, xp.concatenate([cold[1:], cold[:1]]))
    between = xp.minimum(widths - first - last, 1.5 * contrast * weight)
    first = xp.minimum(widths - last - between, first + 0.75 * spare * warm_weight)
    ends = cold[0] + (first + between + last).cumsum(0)
    span = xp.maximum(ends[-1], least)

    inner = _interleave(xp, starts + first, starts + widths - last)
    inner_greys = _interleave(xp, ends - last - between, ends - last) * (_KNEE / span)
    knee, zero = starts[-1:] + (widths[-1] + span - ends[-1]), xp.zeros_like(ends[:1])
    return [
        zero + contrast,
        *(starts[:1] - cold[:1], inner, *(knee + spans * span for spans in _TAIL)),
        *(zero, inner_greys, *(zero + grey for grey in _TAIL.values())),
    ]


def _interleave(xp: Any, even: Any, odd: Any) -> Any:
    return xp.concatenate([even[:, None], odd[:, None]], 1).reshape(-1)
