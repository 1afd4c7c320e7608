"""Conditions of later methods, and a control."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from numpy.random import RandomState

from mirage_shared.errors import MirageError
from stage1_extract.conditions.registry import Prompt, built_in

if TYPE_CHECKING:  # `decode` loads a plugin's conditions too, and has no Pillow
    from PIL.Image import Image

    from stage1_extract.data.images import Picture


@built_in()
def text_only(prompt: Prompt) -> Prompt:
    """The question with no image (VDD and M3ID)."""
    return replace(prompt, image=False)


@built_in()
def other_image(others: Sequence[Picture], rng: RandomState) -> Picture:
    """Another image of the same data in the image's place (a control)."""
    if not others:
        raise MirageError("other-image needs data with at least two images. Add some, or leave it out.")
    return others[rng.randint(len(others))]


@built_in()
def augmented(image: Image, rng: RandomState) -> Image:
    """One of two flips, a rotation, colour jitter, a blur or a crop (RITUAL, Woo et al. 2024)."""
    from PIL import ImageFilter, ImageOps

    match rng.randint(6):
        case 0:
            return ImageOps.mirror(image)
        case 1:
            return ImageOps.flip(image)
        case 2:
            return image.rotate(rng.uniform(-180, 180))
        case 3:
            return _jitter(image, rng)
        case 4:
            return image.filter(ImageFilter.GaussianBlur(rng.uniform(1.5, 2.0)))
    return _crop(image, rng)


def _jitter(image: Image, rng: RandomState) -> Image:
    from PIL import Image, ImageEnhance

    for quality in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = quality(image).enhance(rng.uniform(0, 2))
    hue, saturation, value = image.convert("HSV").split()
    turn = rng.randint(256)
    return Image.merge("HSV", (hue.point(lambda h: (h + turn) % 256), saturation, value)).convert("RGB")


def _crop(image: Image, rng: RandomState) -> Image:
    """8% to 100% of the area, between 3:4 and 4:3, enlarged to the image's size."""
    area = rng.uniform(0.08, 1) * image.width * image.height
    aspect = (4 / 3) ** rng.uniform(-1, 1)
    width, height = min(math.sqrt(area * aspect), image.width), min(math.sqrt(area / aspect), image.height)
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    return image.resize(image.size, box=(left, top, left + width, top + height))
