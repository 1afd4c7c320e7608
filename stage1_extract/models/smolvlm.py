"""SmolVLM, and the Idefics3 models whose class it uses."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar

from torch import Tensor

from shared.naming import Value
from stage1_extract.kernels import FusedMlp, attention_set_to, prefers_plain_products
from stage1_extract.models.base import View
from stage1_extract.models.chat import Chat
from stage1_extract.models.checkpoint import Checkpoint


class SmolVLM(Chat):
    family = "smolvlm"
    # Splitting makes up to 17 tiles of an image, and as many times the work.
    defaults: ClassVar[Mapping[str, Value]] = {**Chat.defaults, "splitting": False}
    known_to_pack = True

    @classmethod
    def recognises(cls, config: Mapping[str, Any]) -> bool:
        return config.get("model_type") == "idefics3"

    def load_processor(self, checkpoint: Checkpoint, settings: Mapping[str, Value]) -> Any:
        processor = super().load_processor(checkpoint, settings)
        processor.image_processor.do_image_splitting = settings["splitting"]
        return processor

    def encode(self, views: Sequence[View]) -> Sequence[Tensor]:
        tower = self.network.model.vision_model
        usual = tower.config.hidden_act == "gelu_pytorch_tanh"
        unpadded = all(view.inputs["pixel_attention_mask"].all() for view in views)
        if not (usual and unpadded and prefers_plain_products(self.head.weight)):
            return super().encode(views)
        with attention_set_to("mirage_unmasked", tower.config), ExitStack() as swaps:
            for layer in tower.encoder.layers:  # for now only: the start-up check needs the library's own
                swaps.callback(setattr, layer, "mlp", layer.mlp)
                layer.mlp = FusedMlp(layer.mlp.fc1, layer.mlp.fc2)
            return super().encode(views)
