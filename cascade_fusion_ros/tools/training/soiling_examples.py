"""Synthetic examples for the soiling model: a real frame, varied, perhaps covered, and passed through a sensor.

What separates the classes is focus. A bare road, the sky or the back of a lorry is as featureless as mud, but it is in
the scene, so its outline is sharp. Whatever lies on the lens is far out of focus. Lengths are in pixels of the working
size, and levels are in standard deviations of the scene until the sensor turns them into grey levels.
"""

from functools import cache

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, Size, resize, size_of
from cascade_fusion_ros.cameras.soiling_model import GRID_SIZE, SMALL_SENSOR_PX, THUMBNAIL_SIZE, features, thumbnail

STORED_WIDTH = 352  # of the frames in memory, which leaves room to zoom in
WIDTH, HEIGHT = SIZE = (2 * THUMBNAIL_SIZE[0], 2 * THUMBNAIL_SIZE[1])
_ATTEMPTS = 4  # at a clean example that shows its scene
_MIN_CORRELATION = 0.5
_Y, _X = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
_RADIUS_SQUARED = ((_X - WIDTH / 2) ** 2 + (_Y - HEIGHT / 2) ** 2) / np.float32(WIDTH / 2) ** 2


@cache
def _noise_bank(grain: float) -> Array:
    """Drawing fresh noise for each example would take longer than the rest of it."""
    noise = np.random.default_rng(0).standard_normal((4 * HEIGHT, 4 * WIDTH), np.float32)
    noise = _blur(noise, grain) if grain else noise
    return noise / noise.std()


def _blur(image: Array, sigma: float) -> Array:
    if sigma < 4:
        return cv2.GaussianBlur(image, (0, 0), sigma)
    small = resize(resize(image, THUMBNAIL_SIZE), (WIDTH // 4, HEIGHT // 4))
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma / 4), SIZE, interpolation=cv2.INTER_CUBIC)


def _mix(image: Array, layer: Array | float, opacity: Array) -> Array:
    return image + opacity * (layer - image)


def _shows(grey: Array, scene: Array) -> bool:
    """Whether a thumbnail still shows the scene's detail. One that noise has drowned is no example of a clean lens."""
    halved = (resize(x, (WIDTH // 4, HEIGHT // 4)) for x in (grey, resize(scene, THUMBNAIL_SIZE)))
    seen, true = (cv2.Laplacian(x, cv2.CV_32F)[6:-6, 8:-8] for x in halved)
    return bool(np.vdot(seen, true) > _MIN_CORRELATION * np.linalg.norm(seen) * np.linalg.norm(true))


class ExampleMaker:
    """Makes examples from one random generator."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def __call__(self, frame: Array, *, visible: bool, covered: bool) -> tuple[Array, Array]:
        """The network's input, and the blocked fraction of each cell. The frame is grey, in 8 bits."""
        small = not visible and self._chance(0.45)
        for _ in range(_ATTEMPTS):
            crop = self._crop(frame)
            mean, deviation = float(crop.mean()), float(crop.std()) + 1
            image = self._vary_scene((crop - mean) / deviation, visible=visible)
            image = self._soften(image, small=small)
            blocked = np.zeros_like(image)
            if covered:
                image, blocked = self._cover(image, black=-mean / deviation if visible else None, small=small)
            if visible:
                grey = self._visible_sensor(image * deviation + mean)
            else:
                grey = self._thermal_sensor(image, small=small, capped=bool(blocked.min() > 0.9))
            if covered or _shows(grey, image):
                break
        return features(grey, 255 if visible else None, WIDTH if small else SMALL_SENSOR_PX), resize(blocked, GRID_SIZE)

    # Random numbers and patterns

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self._rng.random()

    def _log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self._rng.random())

    def _normal(self, deviation: float) -> float:
        return deviation * self._rng.standard_normal()

    def _noise(self, size: Size = SIZE, grain: float = 0) -> Array:
        top, left = int(self._uniform(0, 3 * HEIGHT)), int(self._uniform(0, 3 * WIDTH))
        return _noise_bank(grain)[top : top + size[1], left : left + size[0]]

    def _field(self, columns: float) -> Array:
        """A smooth random pattern with about this many bumps across."""
        size = round(columns), max(2, round(0.75 * columns))
        return cv2.resize(self._noise(size), SIZE, interpolation=cv2.INTER_CUBIC)

    def _slope(self) -> Array:
        return (_X - WIDTH / 2) * self._normal(1 / WIDTH) + (_Y - HEIGHT / 2) * self._normal(1 / HEIGHT)

    def _outline(self, row: float) -> Array:
        """The signed distance below a ragged, tilted line across the image, such as a skyline."""
        steps = self._noise((WIDTH, 1)) * self._log_uniform(0.05, 1.5) + self._normal(0.1)
        line = np.cumsum(steps, axis=1)
        return _Y - (row + line - line.mean())

    # Clean scenes

    def _crop(self, frame: Array) -> Array:
        """As a narrower lens or another mounting would see it."""
        width, height = size_of(frame)
        zoom = self._log_uniform(1, 2.8) if self._chance(0.55) else 1.0
        across, down = width / zoom, height / min(3, max(1, zoom * self._log_uniform(0.8, 1.25)))
        left, top = self._uniform(0, width - across), (height - down) * self._rng.beta(2, 2)
        scale_x, roll = across / WIDTH, self._normal(0.03)
        if self._chance(0.5):
            left, scale_x = left + across - 1, -scale_x
        matrix = np.array([[scale_x, 0, left], [roll, down / HEIGHT, top - roll * WIDTH / 2]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(frame, matrix, SIZE, flags=flags, borderMode=cv2.BORDER_REFLECT).astype(np.float32)

    def _vary_scene(self, image: Array, *, visible: bool) -> Array:
        """The stored frames are tone-mapped and full of detail. Raw cameras and open country are much blander."""
        if self._chance(0.4):
            image = self._without_texture(image)
        if not visible and self._chance(0.4):
            knee = self._log_uniform(0.3, 1.5) * (1 if self._chance(0.5) else -1)
            image = np.exp(knee * image.clip(-2.5, 2.5)) + 0.1 * knee * image
            image = (image - image.mean()) / (image.std() + 1e-3) * (1 if knee > 0 else -1)
        if self._chance(0.2):
            image = self._bare_ground(image)
        if self._chance(0.1):
            image = self._plain_object(image)
        if self._chance(0.25):
            image = self._sky(image, visible=visible)
        if visible and self._chance(0.2):
            image = self._smoke(image)
        return -image if not visible and self._chance(0.12) else image

    def _soften(self, image: Array, *, small: bool) -> Array:
        """The blur of a healthy camera: its optics, which are soft on a small sensor, and its motion in a turn."""
        if self._chance(0.55 if small else 0.4):
            image = _blur(image, self._uniform(0.5, 2.8) if small else self._log_uniform(0.5, 1.7))
        return cv2.blur(image, (int(self._uniform(3, 16 if small else 11)), 1)) if self._chance(0.15) else image

    def _without_texture(self, image: Array) -> Array:
        """A guided filter, which keeps the edges and weakens what lies between them."""
        window = (int(self._uniform(7, 25)),) * 2
        mean = cv2.blur(image, window)
        variance = np.abs(cv2.blur(image * image, window) - mean * mean)
        kept = variance / (variance + self._log_uniform(0.03, 0.6))
        return mean + np.maximum(kept, self._uniform(0.05, 0.3)) * (image - mean)

    def _bare_ground(self, image: Array) -> Array:
        row = self._uniform(0.35, 0.8) * HEIGHT
        level = float(image[int(row) :].mean()) + self._normal(0.4)
        texture = image if self._chance(0.65) else cv2.resize(self._noise((24, 48), 0.6), SIZE)
        if self._chance(0.3):  # a highway's lanes and tyre marks, which meet at the horizon
            angle = np.arctan2(np.abs(_Y - row + 4), _X - WIDTH * self._uniform(0.3, 0.7))
            streaks = self._noise((WIDTH, 1), self._rng.choice([1.5, 3.5]))[0]
            texture = 1.5 * streaks[(angle * (WIDTH - 1) / np.pi).astype(int)] + 0.1 * texture
        ground = level + self._log_uniform(0.04, 0.4) * texture + self._slope() * self._uniform(0, 0.5)
        return _mix(image, ground, (self._outline(row) / (1 if self._chance(0.8) else 8)).clip(0, 1))

    def _sky(self, image: Array, *, visible: bool) -> Array:
        """A clear thermal sky is far colder than the ground, and may meet it with no edge at all."""
        row = self._uniform(0.15, 0.62) * HEIGHT
        below, depth = self._outline(row), self._log_uniform(0.3, 3 if visible else 25)
        height = ((row + 20 - _Y).clip(0) / (row + 20)) ** self._uniform(0.6, 2)
        clouds = self._field(self._uniform(3, 12)) * self._uniform(0, 0.1) if self._chance(0.4) else 0
        sky = (height + clouds + self._uniform(0, 0.7)) * (depth if visible else -depth)
        if visible or self._chance(0.8):
            return _mix(image, sky, (-below).clip(0, 1))
        haze = (-below / self._uniform(15, 50)).clip(0, 1)
        return _mix(image, sky, haze * haze * (3 - 2 * haze))

    def _plain_object(self, image: Array) -> Array:
        """A wall or a lorry close ahead: little on it, but all of that in focus."""
        x, y = self._normal(0.22) * WIDTH + WIDTH / 2, self._uniform(0.35, 0.6) * HEIGHT
        half_width, half_height = self._uniform(0.12, 0.4) * WIDTH, self._uniform(0.2, 0.5) * HEIGHT
        inside = np.minimum(half_width - np.abs(_X - x), half_height - np.abs(_Y - y))
        level = self._normal(0.8)
        face = level + self._slope() * self._uniform(0, 0.4) + self._log_uniform(0.002, 0.08) * self._noise(grain=1.5)
        for _ in range(int(self._uniform(1, 6))):
            left, top = round(x + half_width * self._uniform(-1, 1)), round(y + half_height * self._uniform(-1, 1))
            across, down = (round(self._log_uniform(1, 150)) for _ in range(2))
            corners = (left - across, top - down), (left + across, top + down)
            cv2.rectangle(face, *corners, (level + self._normal(0.5),), cv2.FILLED if across * down < 60 else 1)
        return _mix(image, face, inside.clip(0, 1))

    def _smoke(self, image: Array) -> Array:
        """Unlike dirt, it has wisps at every scale."""
        wisps = self._field(4) + 0.45 * self._field(9) + 0.2 * self._field(20) + 0.08 * self._field(45)
        opacity = (self._uniform(0.4, 0.9) + 0.3 * wisps).clip(0, self._uniform(0.8, 0.96))
        return _mix(image, self._uniform(0, 1) + self._uniform(0.08, 0.3) * wisps, opacity)

    # Covers

    def _cover(self, image: Array, black: float | None, *, small: bool) -> tuple[Array, Array]:
        """The covered image, and how far each pixel is blocked. `black` is a visible camera's level of no light."""
        kind, everywhere = self._rng.random(), np.ones_like(image)
        if kind < 0.15:
            return self._defocus(image, self._log_uniform(4.5 if small else 2.7, 11)), everywhere
        if kind < 0.17:  # rolling bars, from a broken link
            phase = _Y[:, :1] / self._log_uniform(1.2, 12) + self._uniform(0, 7)
            bars = np.sin(phase) if self._chance(0.7) else np.sign(np.sin(phase))
            return everywhere * bars * self._uniform(0.3, 2), everywhere
        surface = self._surface(image, black)
        if kind < 0.32:
            return surface, everywhere
        opacity = self._cover_shape()
        if self._chance(0.15):  # water or grease, which passes the light but not the detail
            surface = _blur(image, self._uniform(6, 16))
        elif self._chance(0.15):
            surface = _mix(surface, _blur(image, self._uniform(5, 12)), self._uniform(0, 0.5) * everywhere)
        return _mix(image, surface, opacity), (2.5 * opacity - 1).clip(0, 1)

    def _defocus(self, image: Array, sigma: float) -> Array:
        if self._chance(0.75) or sigma > 5:
            return _blur(image, sigma)
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(2 * sigma) + 1,) * 2).astype(np.float32)
        return cv2.filter2D(image, -1, disc / disc.sum())

    def _surface(self, image: Array, black: float | None) -> Array:
        level = float(image[HEIGHT // 3 :].mean()) + self._normal(0.3 if self._chance(0.35) else 1.2)
        unevenness = self._log_uniform(0.01, 1) if self._chance(0.6) else 0.0
        if black is None:
            level += self._normal(8) if self._chance(0.12) else 0
        elif self._chance(0.4):
            level, unevenness = black * self._uniform(0.75, 1), 0.1 * unevenness
        return level + unevenness * self._field(self._log_uniform(2, 14))

    def _cover_shape(self) -> Array:
        """An opacity from 0 to 1, with a soft edge."""
        kind, softness = self._rng.random(), self._log_uniform(2.5, 24)
        if kind < 0.33:  # a straight edge, most often from below
            angle = self._rng.choice([0, 0, 0, 1, 2, 3]) * np.pi / 2 + (self._normal(0.4) if self._chance(0.5) else 0)
            along = (_X - WIDTH / 2) * float(np.sin(angle)) + (_Y - HEIGHT / 2) * float(np.cos(angle))
            distance = along + self._uniform(-0.15, 0.45) * HEIGHT
            softness = self._log_uniform(1.5, 20)
        elif kind < 0.78:  # a splash
            x, y = WIDTH * (0.5 + self._normal(0.17)), HEIGHT * (0.52 + self._normal(0.15))
            stretch = self._log_uniform(0.7, 1.4)
            distance = self._log_uniform(24, 80) - cv2.magnitude((_X - x) / stretch, (_Y - y) * stretch)
        else:  # patches
            columns = self._uniform(3, 8)
            distance = (self._field(columns) + self._uniform(-0.5, 1.3)) * (WIDTH / columns / 1.5)
        if kind < 0.78 and self._chance(0.5):
            distance = distance + self._field(self._uniform(4, 10)) * self._uniform(0, 9)
        ramp = (0.5 + distance / (2 * softness)).clip(0, 1)
        return ramp * ramp * (3 - 2 * ramp)

    # Sensors

    def _thermal_sensor(self, image: Array, *, small: bool, capped: bool) -> Array:
        noise = self._log_uniform(0.004, 0.15) if self._chance(0.88) else self._log_uniform(0.15, 0.6)
        if self._chance(0.55):
            vignetting = min(0.8, noise * self._log_uniform(0.5, 20)) * (1 if self._chance(0.5) else -1)
            shading = _RADIUS_SQUARED if self._chance(0.5) else 2 * np.exp(-self._uniform(1, 3) * _RADIUS_SQUARED)
            image = image + vignetting * (shading + 0.5 * self._slope())
        if small or self._chance(0.1):  # some drivers enlarge a small sensor's image
            width = int(self._uniform(80 if small else 150, 190))
            image = cv2.resize(_blur(image, 60 / width), (width, width * 3 // 4))
        size = size_of(image)
        image = image + noise * self._noise(size, self._rng.choice([0, 0, 0.6, 1.0]))
        if self._chance(0.6):
            for stripes in (size[0], 1), (1, size[1]):
                image += noise * self._uniform(0, 1.2) * self._noise(stripes, self._rng.choice([0, 0, 0.6]))
        if self._chance(0.5 if small else 0.3):  # raw counts
            return self._shrink(self._overlay(image, -self._log_uniform(3, 300), self._log_uniform(3, 30)))
        automatic_gain = self._chance(0.4 if capped else 0.2)
        gain = self._uniform(25, 60) / (float(image.std()) + 1e-6) if automatic_gain else self._log_uniform(3, 55)
        centre = float(image.mean()) if automatic_gain or self._chance(0.7) else 0
        levels = ((image - centre) * gain + self._uniform(80, 160)).clip(0, 255).astype(np.uint8)
        return self._video(cv2.equalizeHist(levels) if self._chance(0.2 if capped else 0.08) else levels)

    def _visible_sensor(self, levels: Array) -> Array:
        if self._chance(0.4):  # dusk, or haze
            levels = levels.clip(0) * self._log_uniform(0.1, 1) + (self._uniform(0, 160) if self._chance(0.35) else 0)
        if self._chance(0.3):
            levels = levels * (1 - self._uniform(0, 0.3) * _RADIUS_SQUARED)
        loud = self._chance(0.04)
        noise = self._log_uniform(4, 20) if loud else self._log_uniform(0.2, 4)
        levels = levels + noise * self._noise(grain=self._rng.choice([0, 0, 0.6, 1.0]))
        return self._video((levels + 0.5).clip(0, 255).astype(np.uint8))

    def _video(self, levels: Array) -> Array:
        levels = self._overlay(levels, 0, 255)
        if self._chance(0.25):
            data = cv2.imencode(".jpg", levels, [cv2.IMWRITE_JPEG_QUALITY, int(self._uniform(45, 96))])[1]
            levels = np.asarray(cv2.imdecode(data, cv2.IMREAD_GRAYSCALE))
        return self._shrink(levels)

    def _overlay(self, image: Array, black: float, white: float) -> Array:
        """Captions, borders and a bonnet, which clean and covered cameras have alike."""
        width, height = size_of(image)
        if self._chance(0.12):
            corner = int(self._uniform(0, 0.8) * width), int(self._rng.choice([0.08, 0.95]) * height)
            caption = np.zeros(image.shape, np.uint8)
            cv2.putText(caption, str(self._rng.integers(10**7)), corner, 0, self._uniform(0.15, 0.4), (255,))
            image[caption > 127] = white
        if self._chance(0.08):
            rows, columns = (int(self._uniform(0, 0.14) * side) * self._chance(0.7) for side in (height, width))
            image[:rows] = image[height - rows :] = image[:, :columns] = image[:, width - columns :] = black
        if self._chance(0.06):
            top = int(self._uniform(0.75, 0.92) * height)
            image[top:] = 0.1 * image[top:] + 0.9 * image[int(self._uniform(0, top))].mean()
        return image

    def _shrink(self, image: Array) -> Array:
        """The median filter in `thumbnail` hardly touches a large sensor's image, which the working size stands for."""
        if image.shape[1] == WIDTH and self._chance(0.6):
            return resize(image.astype(np.float32), THUMBNAIL_SIZE)
        return thumbnail(image if image.dtype == np.uint8 else (image * 40 + 30000).clip(0, 65535).astype(np.uint16))
