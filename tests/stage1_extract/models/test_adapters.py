"""A merged adapter against peft's own model, which keeps it apart from the weights."""

import json
import shutil
from dataclasses import replace

import peft
import pytest
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import load_file, save_file

from mirage_shared.checkpoints import holds, is_superseded
from mirage_shared.errors import MirageError
from stage1_extract.models.setups import resolve_setup
from tests.stage1_extract.scenes import ask

IMAGE = Image.effect_mandelbrot((40, 40), (-2, -1, 1, 1), 20).convert("RGB")


def setup_of(folder):
    return resolve_setup(str(folder), dtype="float32", device="cpu")


def logits(folder, network=None):
    """Through our model for `folder`, or through another network with the same inputs."""
    model = (setup := setup_of(folder)).load()
    view = model.view(IMAGE)
    with torch.inference_mode():
        inputs = model.inputs(model.tokens(setup.prompt(ask("cat")), view), view)
        return (network or model.network)(**inputs).logits[0, -1, : len(model.head)]


def train(base, folder, **options):
    """Saves an adapter in `folder`, and returns peft's model."""
    config = peft.LoraConfig(**{"r": 2, "lora_alpha": 6, "target_modules": ["q_proj", "down_proj"]} | options)
    network = peft.get_peft_model(tf.AutoModelForImageTextToText.from_pretrained(base), config)
    torch.manual_seed(0)
    for weight in network.parameters():
        weight.data = weight.data + 0.2 * torch.randn_like(weight) * weight.requires_grad
    network.save_pretrained(folder)
    return network.eval()


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture
def base(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llava"), tmp_path / "base")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llava", {"modules_to_save": ["multi_modal_projector"], "bias": "all", "use_rslora": True}),
        (
            "smolvlm",
            {"use_dora": True, "rank_pattern": {"q_proj": 3}, "alpha_pattern": {"1.mlp.down_proj": 1}},
        ),
        ("qwen2_vl", {"target_modules": ["embed_tokens", "lm_head", "qkv", "patch_embed.proj"]}),
        ("internvl", {"modules_to_save": ["lm_head"], "layers_to_transform": [1]}),  # its head is tied
        ("internvl", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_alone_or_beside_its_base_is_merged(family, options, checkpoint, tmp_path):
    expected = logits(checkpoint(family), train(checkpoint(family), tmp_path / "alone", **options))
    assert (expected - logits(checkpoint(family))).abs().max() > 0.1
    shutil.copytree(
        checkpoint(family), shutil.copytree(tmp_path / "alone", tmp_path / "beside"), dirs_exist_ok=True
    )
    for folder in ("alone", "beside"):
        torch.testing.assert_close(logits(tmp_path / folder), expected, atol=2e-4, rtol=0)


def test_an_adapter_trained_under_transformers_4_finds_its_layers(base, tmp_path):
    expected = logits(base, train(base, tmp_path / "lora"))
    path = tmp_path / "lora" / "adapter_model.safetensors"
    older = {
        name.replace("model.language_model", "language_model.model").replace(
            "model.vision_tower", "vision_tower.vision_model"
        ): tensor
        for name, tensor in load_file(path).items()
    }
    save_file(older, path)
    torch.testing.assert_close(logits(tmp_path / "lora"), expected, atol=1e-4, rtol=0)


def by_hand(source, folder, layers):
    """An adapter for `layers` in `folder`, with rank 2 and alpha 4. Returns the merged tensors."""
    tensors, adapter = torch.load(source / "pytorch_model.bin"), {}
    torch.manual_seed(0)
    for layer in layers:
        rows, columns = tensors[f"{layer}.weight"].shape
        down, up = torch.randn(2, columns) / 4, torch.randn(rows, 2) / 4
        adapter |= {f"base_model.model.{layer}.lora_{k}.weight": v for k, v in (("A", down), ("B", up))}
        tensors[f"{layer}.weight"] = tensors[f"{layer}.weight"] + 2 * up @ down
    folder.mkdir()
    torch.save(adapter, folder / "adapter_model.bin")
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "base_model_name_or_path": str(source)}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return tensors


def test_llavas_own_layout_takes_its_projector_from_non_lora_trainables(checkpoint, tmp_path):
    shutil.copytree(checkpoint("llava_original").with_name("tower"), tmp_path / "tower")
    vicuna, merged = (
        shutil.copytree(checkpoint("llava_original"), tmp_path / n) for n in ("vicuna", "merged")
    )
    tensors = by_hand(
        vicuna, tmp_path / "lora", ["model.layers.0.self_attn.v_proj", "model.layers.2.mlp.up_proj"]
    )
    projector = {name: -tensor for name, tensor in tensors.items() if "mm_projector" in name}
    torch.save(tensors | projector, merged / "pytorch_model.bin")
    torch.save(
        {f"base_model.model.{k}": v for k, v in projector.items()}, tmp_path / "lora/non_lora_trainables.bin"
    )
    language = {k: v for k, v in torch.load(vicuna / "pytorch_model.bin").items() if k not in projector}
    torch.save(language, vicuna / "pytorch_model.bin")
    (vicuna / "config.json").rename(tmp_path / "lora/config.json")
    (vicuna / "config.json").write_text('{"model_type": "llama"}')
    torch.testing.assert_close(logits(tmp_path / "lora"), logits(merged), atol=1e-4, rtol=0)


def test_qwen_vls_one_matrix_for_queries_keys_and_values_is_merged(checkpoint, tmp_path):
    merged = shutil.copytree(checkpoint("qwenvl"), tmp_path / "merged")
    layers = ["h.0.attn.c_attn", "h.1.mlp.w2", "visual.transformer.resblocks.0.attn.in_proj"]
    tensors = by_hand(checkpoint("qwenvl"), tmp_path / "lora", [f"transformer.{layer}" for layer in layers])
    torch.save(tensors, merged / "pytorch_model.bin")
    torch.testing.assert_close(logits(tmp_path / "lora"), logits(merged), atol=1e-4, rtol=0)


def test_the_adapter_and_its_base_are_in_the_setups_identity(base, tmp_path):
    train(base, folder := tmp_path / "lora")
    entries = [setup_of(folder).entry]
    edit(folder / "adapter_config.json", lora_alpha=1)
    entries.append(setup_of(folder).entry)
    edit(base / "config.json", note="changed")
    entries.append(setup_of(folder).entry)
    assert [holds(folder, entry) for entry in entries] == [False, False, True]


def test_rows_that_ignored_an_adapter_are_not_current(base):
    assert setup_of(base).entry.recipe == "1"
    train(base, base)
    entry = setup_of(base).entry
    released = replace(entry, recipe="1")
    assert (holds(base, released), is_superseded(released, [released, entry])) == (False, True)
    assert (holds(base, entry), is_superseded(entry, [released, entry])) == (True, False)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "it uses PREFIX_TUNING"),
        ({"layer_replication": [[0, 2], [1, 4]]}, "it uses layer_replication"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "it uses megatron_config"),
        ({"r": 3}, "do not fit"),
        ({"use_dora": True}, "do not fit"),
        ({"base_model_name_or_path": "/gone/vicuna"}, "base_model_name_or_path names. /gone/vicuna is not a"),
    ],
)
def test_an_adapter_that_cannot_be_merged_exactly_is_refused(fields, cause, base, tmp_path):
    train(base, tmp_path / "lora")
    edit(tmp_path / "lora/adapter_config.json", **fields)
    with pytest.raises(MirageError, match=cause):
        setup_of(tmp_path / "lora").load()


def test_no_tensor_of_an_adapter_is_left_out_in_silence(base):
    train(base, base)
    path = base / "adapter_model.safetensors"
    save_file({name.replace("layers.3", "layers.9"): t for name, t in load_file(path).items()}, path)
    with pytest.raises(MirageError, match=r"no one place for its .*layers\.9"):
        setup_of(base).load()
    (base / "adapter_config.json").unlink()
    with pytest.raises(MirageError, match=r"has no adapter_config\.json"):
        setup_of(base)
