"""SmolVLM, and the Idefics3 models whose class it uses."""

from collections.abc import Mapping
from typing import Any, ClassVar

from shared.naming import Value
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
