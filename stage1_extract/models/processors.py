"""A checkpoint's processor, made without torchvision: Pillow resizes images, and videos are left out."""

import inspect
from importlib import import_module
from typing import Any

import transformers
from transformers.models.auto.image_processing_auto import (  # type: ignore[attr-defined]
    IMAGE_PROCESSOR_MAPPING_NAMES,
)
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES  # type: ignore[attr-defined]

from stage1_extract.models.checkpoint import Checkpoint
from stage1_extract.models.tokenizing import load_tokenizer

_FILES = ("processor_config.json", "preprocessor_config.json")


def load_image_processor(checkpoint: Checkpoint) -> Any:
    """By name, since the automatic choice depends on whether torchvision is installed."""
    files = checkpoint.holding(*_FILES)
    settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(**files.pretrained)
    named = str(settings.get("image_processor_type")).removesuffix("Fast").removesuffix("Pil")
    usual = IMAGE_PROCESSOR_MAPPING_NAMES.get(checkpoint.config["model_type"], {}).get("pil")
    kind = _first_known(f"{named}Pil", named, usual, "AutoImageProcessor")
    # From its own module: transformers 5.17 withholds any class whose file so much as mentions torchvision.
    return getattr(import_module(kind.__module__), kind.__name__).from_pretrained(**files.pretrained)


def load_processor(checkpoint: Checkpoint) -> Any:
    files = checkpoint.holding(*_FILES)
    named = (files.read(name).get("processor_class") for name in (*_FILES, "tokenizer_config.json"))
    kind = _first_known(
        *named, PROCESSOR_MAPPING_NAMES.get(checkpoint.config["model_type"]), "LlavaProcessor"
    )

    class WithoutVideos(kind):  # type: ignore[misc, valid-type]
        def check_argument_for_proper_class(self, name: str, part: Any) -> Any:
            return part is None or super().check_argument_for_proper_class(name, part)

    parts = dict.fromkeys(kind.get_attributes())
    parts["image_processor"] = load_image_processor(checkpoint)
    # As the library does: Pixtral's tokenizer.json must be read as it stands.
    reader = transformers.TokenizersBackend if "Pixtral" in kind.__name__ else transformers.AutoTokenizer
    parts["tokenizer"] = load_tokenizer(checkpoint, reader)
    if "feature_extractor" in parts:  # for sound, but a processor may read its settings
        parts["feature_extractor"] = transformers.AutoFeatureExtractor.from_pretrained(**files.pretrained)
    taken = inspect.signature(kind.__init__).parameters
    settings = {key: value for key, value in files.read(_FILES[0]).items() if key in taken}
    return WithoutVideos(**settings | parts)


def _first_known(*names: str | None) -> Any:
    return next(getattr(transformers, name) for name in names if name and hasattr(transformers, name))
