"""Qwen2.5-VL, whose image tokens have a position in time, height and width."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import transformers
from PIL.Image import Image
from torch import Tensor

from mirage_shared.naming import Value
from stage1_extract.models.base import Ids, Tokens, View
from stage1_extract.models.chat import Chat
from stage1_extract.models.checkpoint import Checkpoint

_PLACEHOLDER = "<|image_pad|>"


class Qwen25VL(Chat):
    family = "qwen2.5-vl"
    known_to_pack = True

    @classmethod
    def recognises(cls, config: Mapping[str, Any]) -> bool:
        return config.get("model_type") == "qwen2_5_vl"

    def load_processor(self, checkpoint: Checkpoint, settings: Mapping[str, Value]) -> Any:
        """The library's processor cannot be built without torchvision, for its videos. This does without."""
        self.images = transformers.Qwen2VLImageProcessorPil.from_pretrained(**checkpoint.pretrained)
        tokenizer = transformers.AutoTokenizer.from_pretrained(**checkpoint.pretrained)
        found, _ = transformers.ProcessorMixin.get_processor_dict(**checkpoint.pretrained)
        tokenizer.chat_template = found.get("chat_template") or tokenizer.chat_template
        tokenizer.tokenizer = tokenizer
        return tokenizer

    def process(self, text: str, image: Image | None) -> dict[str, Tensor]:
        if image is None:
            return dict(self.processor([text], return_tensors="pt"))
        outputs = dict(self.images([image], return_tensors="pt"))
        count = int(outputs["image_grid_thw"].prod()) // self.images.merge_size**2
        ids = self.processor(
            [text.replace(_PLACEHOLDER, _PLACEHOLDER * count)], return_tensors="pt"
        ).input_ids
        return outputs | {"input_ids": ids, "mm_token_type_ids": (ids == self.image_id).int()}

    def positions(self, tokens: Tokens, view: View | None) -> Ids:
        positions = np.tile(np.arange(len(tokens.ids)), (3, 1))
        if view:
            rows, columns = (view.inputs["image_grid_thw"][0, 1:] // self.images.merge_size).tolist()
            positions[:, tokens.image] = tokens.image[0] + np.indices((1, rows, columns)).reshape(3, -1)
            positions[:, tokens.image[-1] + 1 :] -= rows * columns - max(rows, columns)
        return positions
