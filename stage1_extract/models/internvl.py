"""InternVL in the library's own layout, which the hub marks with -hf."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from stage1_extract.models.base import View
from stage1_extract.models.chat import Chat


class InternVL(Chat):
    family = "internvl"
    known_to_pack = True

    @classmethod
    def recognises(cls, config: Mapping[str, Any]) -> bool:
        """With another language model, such as GPT-OSS, it has to pass the trial of unknown models."""
        language = config.get("text_config", {}).get("model_type", "qwen2")
        return config.get("model_type") == "internvl" and language in ("qwen2", "qwen3", "qwen3_moe", "llama")

    def encode(self, views: Sequence[View]) -> Sequence[Tensor]:
        tiles = (self.load(view.inputs["pixel_values"]) for view in views)
        features = self.network.model.get_image_features
        return [features(each, return_dict=True).pooler_output.flatten(0, 1) for each in tiles]
