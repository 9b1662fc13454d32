"""An image's coarse structure in 64 bytes, which hardly change when it is copied and edited."""

import numpy as np
from PIL import Image

THUMBNAIL = 16
LENGTH = 64
# Below this deviation, in grey levels, a thumbnail shows more rounding than structure.
LEAST_CONTRAST = 1.0
# A mean colour counts for at most this much beside the structure's 1, and half that at 20 levels.
COLOUR_WEIGHT, HALF_COLOUR = 0.3, 20.0

# The lowest 8×8 cosine frequencies. The first and the last give their places to the colour.
_DOWN, _ACROSS = np.divmod(np.arange(1, LENGTH - 1), 8)
_COSINES = np.cos(np.outer(np.arange(THUMBNAIL) + 0.5, np.arange(8)) * np.pi / THUMBNAIL)
_COSINES /= np.linalg.norm(_COSINES, axis=0)
# Images of one kind share their outline, so finer detail gets more weight.
_BASIS = (np.kron(_COSINES, _COSINES)[:, 1:-1] * np.hypot(_DOWN, _ACROSS)).astype(np.float32)
_GREY = np.array([0.299, 0.587, 0.114], np.float32)

FLIPS = np.array(
    [[*(-1) ** turns, 1, 1] for turns in (0 * _DOWN, _ACROSS, _DOWN, _ACROSS + _DOWN)], np.float32
)
"""A sketch times one of these is that of the image as it is, mirrored, flipped, or both."""


def thumbnail(image: Image.Image) -> np.ndarray:
    small = image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BICUBIC, reducing_gap=2)
    return np.frombuffer(small.tobytes(), np.uint8).reshape(THUMBNAIL, THUMBNAIL, 3)


def thumbnails_of(images: np.ndarray) -> np.ndarray:
    """The same for N×H×W×3 bytes at once: each side is resized as one tall image."""
    for _ in range(2):
        count, height, width, _ = images.shape
        tall = Image.fromarray(images.reshape(count * height, width, 3))
        narrow = tall.resize((THUMBNAIL, tall.height), Image.Resampling.BICUBIC)
        images = np.asarray(narrow).reshape(count, height, THUMBNAIL, 3).swapaxes(1, 2)
    return images


def sketches_of(thumbnails: np.ndarray) -> np.ndarray:
    """Only a sketch's direction matters. That of a blank image is all zeros."""
    # Summed by einsum, since BLAS's threads are not safe in a forked process.
    channels = thumbnails.reshape(len(thumbnails), -1, 3).swapaxes(1, 2).astype(np.float32, "C")
    grey = np.einsum("ncp,c->np", channels, _GREY)
    structure = np.einsum("np,pf->nf", grey, _BASIS)
    colour = channels.mean(2)[:, ::2] - grey.mean(1, keepdims=True)
    colour *= COLOUR_WEIGHT / (_length(colour) + HALF_COLOUR)
    sketches = np.hstack([structure / (_length(structure) + 1e-6), colour])
    sketches *= 127 / (np.abs(sketches).max(1, keepdims=True) + 1e-6)
    sketches[(grey.std(1) < LEAST_CONTRAST) | (_length(structure)[:, 0] < THUMBNAIL)] = 0
    return sketches.round().astype(np.int8)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True)
