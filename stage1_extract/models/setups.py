"""From what the user typed to a setup's identity, which is known before any weights are loaded."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

from mirage_shared.errors import MirageError, unknown
from mirage_shared.naming import Entry, Spec
from mirage_shared.presets import Preset
from stage1_extract.conditions.paper import spaced
from stage1_extract.conditions.registry import Prompt
from stage1_extract.models.base import Model
from stage1_extract.models.chat import Chat
from stage1_extract.models.checkpoint import Checkpoint
from stage1_extract.models.devices import DTYPES, choose_device, choose_dtype, device_name, out_of_memory
from stage1_extract.models.instructblip import InstructBlip
from stage1_extract.models.internvl import InternVL
from stage1_extract.models.llava import Llava
from stage1_extract.models.qwen2_vl import Qwen2VL, Qwen3VL, Qwen25VL
from stage1_extract.models.qwen_vl import QwenVL
from stage1_extract.models.smolvlm import SmolVLM

# The first that fits.
FAMILIES: tuple[type[Model], ...] = (
    Llava,
    QwenVL,
    InstructBlip,
    SmolVLM,
    Qwen2VL,
    Qwen25VL,
    Qwen3VL,
    InternVL,
    Chat,
)

MODELS = {
    "llava7b": "llava-hf/llava-1.5-7b-hf",
    "llava13b": "llava-hf/llava-1.5-13b-hf",
    "qwenvl": "Qwen/Qwen-VL-Chat",
    "instructblip7b": "Salesforce/instructblip-vicuna-7b",
    "instructblip13b": "Salesforce/instructblip-vicuna-13b",
    "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "smolvlm500m": "HuggingFaceTB/SmolVLM-500M-Instruct",
}

# MME's, LLaVA's and VCD's answer instructions, which some question files already hold.
_INSTRUCTIONS = ("answer yes or no.", "using a single word or phrase.", "answer this question with one word.")


@dataclass(frozen=True)
class Setup:
    entry: Entry
    family: type[Model]
    checkpoint: Checkpoint
    device: torch.device

    @property
    def device_name(self) -> str:
        return device_name(self.device)

    def prompt(self, question: str) -> Prompt:
        """The default instruction gives way to one that the question already ends with."""
        instructed = question.rstrip().lower().endswith(_INSTRUCTIONS)
        wanted = "instruction" in self.entry.changed or not instructed
        settings = self.entry.settings
        return Prompt(str(settings["system"]), question, str(settings["instruction"]) if wanted else "")

    def load(self) -> Model:
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        dtype = DTYPES[str(self.entry.settings["dtype"])]
        os.environ["USE_HUB_KERNELS"] = "NO"  # some layers fetch a kernel even with `use_kernels` off
        if self.device.type == "mps":  # loading on several threads can crash there
            os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
        try:
            return self.family(self.checkpoint, self.entry.settings, dtype, self.device)
        except MirageError:
            raise
        except Exception as error:  # the hub's client, transformers and torch each have their own
            cause = " ".join(str(error).split())[:400]
            raise MirageError(f"Cannot load {self.checkpoint.source}: {cause}\n{_mend(error)}") from error


def _mend(error: Exception) -> str:
    if isinstance(error, RuntimeError) and out_of_memory(error):
        return "Free some memory or add a GPU."
    if "torchvision" in str(error).lower():
        return (
            "transformers has no way to read this model's images with Pillow. Install the "
            f"matching torchvision: {sys.executable} -m pip install torchvision torch=={torch.__version__}"
        )
    if isinstance(error, ImportError):
        return f"Install what it needs, with {sys.executable} -m pip install."
    return "Check that the checkpoint is whole. If a download broke off, run the same command again."


def resolve_setup(
    model: str,
    *,
    preset: Preset | None = None,
    instruction: str | None = None,
    system: str | None = None,
    revision: str | None = None,
    dtype: str = "auto",
    device: str = "auto",
) -> Setup:
    spec = Spec.parse(model)
    given = dict(spec.given)  # a setup can be typed as `decode` prints it
    if spec.id:
        raise MirageError(f"Give {spec.name} its settings here, not an id: `extract list` shows them.")
    options = {"instruction": instruction, "system": system, "revision": revision}
    for key, value in (options | {"dtype": None if dtype == "auto" else dtype}).items():
        if key in given and value is not None:
            raise MirageError(f"{key} is given both in --model and as --{key}. Keep one.")
    place = choose_device(device)
    if spec.name not in MODELS and "/" not in spec.name and not Path(spec.name).is_dir():
        raise unknown("model", spec.name, [*MODELS, "a hub id", "a folder"])
    checkpoint = Checkpoint.find(MODELS.get(spec.name, spec.name), given.pop("revision", revision))
    family = next((family for family in FAMILIES if family.recognises(checkpoint.config)), None)
    if family is None:
        raise MirageError(
            f"{spec.name} has the model type {checkpoint.config.get('model_type')!r}, which is not an "
            "image-text model that transformers knows. Remote code is never run. Use the model's copy for "
            "transformers, whose name often ends in -hf, or see `extract list`."
        )
    native = checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype") or ""
    precision = choose_dtype(given.pop("dtype", dtype), place, native)

    defaults = dict(family.defaults)
    if preset and family.family in preset.instructions:
        defaults["instruction"] = preset.instructions[family.family]
    settings = Spec(spec.name, given).fill(defaults)
    settings |= {
        key: text for key, text in (("instruction", instruction), ("system", system)) if text is not None
    }
    settings["instruction"] = spaced(str(settings["instruction"]))
    for key, choices in family.choices.items():
        if settings[key] not in choices:
            raise unknown(key, str(settings[key]), choices)
    settings |= {"dtype": precision, "revision": checkpoint.revision()}
    entry = Entry(_name(checkpoint), settings, family.defaults, family.recipe + checkpoint.corrections())
    return Setup(entry, family, checkpoint, place)


def _name(checkpoint: Checkpoint) -> str:
    if checkpoint.commit is None:
        name = Path(checkpoint.source).resolve().name
        return f"{name}-local" if name in MODELS else name  # a built-in name vouches for its weights
    return next((name for name, source in MODELS.items() if source == checkpoint.source), checkpoint.source)
