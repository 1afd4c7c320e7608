import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import sentencepiece
import torch
import transformers as tf
from PIL import Image

from mirage_shared.errors import MirageError
from stage1_extract import extract
from stage1_extract.conditions.paper import ICD_PREFIXES
from stage1_extract.engine.packed import packed_pass
from stage1_extract.models import llava, qwen_vl
from stage1_extract.models.qwen_vl_tokenizer import qwen_tokenizer
from stage1_extract.models.qwen_vl_vision import Tower
from stage1_extract.models.setups import resolve_setup
from stage1_extract.models.vocabulary import token_table
from tests.stage1_extract import tiny
from tests.stage1_extract.scenes import ask, assert_same_rows, cached_rows, make_jobs, write_scenes

FAMILIES = [
    "smolvlm",
    "llava",
    "llava_original",
    "qwenvl",
    "qwenvl:format=chatml",
    "qwen2_5_vl",
    "internvl",
    "instructblip",
    "llava_next",
    "gemma3",
]


@pytest.mark.parametrize("family", ["smolvlm", "llava_next", "gemma3"])
def test_cached_logits_equal_the_models_own_processor_and_forward(family, run, checkpoint, tmp_path):
    data = write_scenes(tmp_path / "odd", images=1)
    data.write_text(data.read_text().replace("Is there a car", "\\n(Is) there a car"))
    run(family, data, condition=["icd", "pba"])
    network = tf.AutoModelForImageTextToText.from_pretrained(checkpoint(family))
    processor = tf.AutoProcessor.from_pretrained(checkpoint(family))
    pillow = getattr(tf, type(processor.image_processor).__name__.removesuffix("Pil") + "Pil")
    processor.image_processor = pillow.from_pretrained(checkpoint(family), do_image_splitting=False)
    rows = cached_rows(tmp_path / "cache")
    assert len(rows) == 9
    for (variant, _, question), row in rows.items():
        assert question in row["prompt"]
        assert (ICD_PREFIXES[3] in row["prompt"]) == (variant == "icd")
        inputs = processor(
            text=[row["prompt"]], images=[Image.open(data.with_name("0.png"))], return_tensors="pt"
        )
        expected = network(**inputs).logits[0, -1].detach().numpy()
        np.testing.assert_allclose(row["logits"], expected[row["token_ids"]], atol=1e-4)


def test_a_model_with_non_causal_image_attention_takes_a_pass_a_question(run, caplog):
    assert run("gemma3").computed == 9 * 4
    assert "each question takes a whole pass" in caplog.text
    assert "Leaving sid out" in caplog.text
    assert run("gemma3").computed == 0
    with pytest.raises(MirageError, match="sid needs the packed pass"):
        run("gemma3", condition="sid")


def test_an_unknown_model_that_passes_the_check_is_packed(run, caplog):
    assert run("llava_next").computed == 9 * 5
    assert "cannot be packed" not in caplog.text


def test_both_llava_layouts_give_the_same_rows(run, tmp_path):
    run("llava", cache="hf")
    run("llava_original", cache="original")
    assert_same_rows(cached_rows(tmp_path / "original"), cached_rows(tmp_path / "hf"))


@pytest.mark.parametrize("question", [ask("cat"), "Is <s> or </s> an <image>?", "Un café  ☕ ?"])
def test_llava_encodes_each_side_of_the_image_as_sentencepiece_does(question, loaded, checkpoint):
    setup, model = loaded("llava")
    tokens = model.tokens(setup.prompt(question), model.view(Image.new("RGB", (9, 9))))
    before, after = tokens.text.split("<image>", 1)
    pieces = sentencepiece.SentencePieceProcessor(str(checkpoint("llava") / "tokenizer.model"))
    assert np.delete(tokens.ids, tokens.image).tolist() == [1, *pieces.encode(before), *pieces.encode(after)]
    assert before.startswith("A chat between")


@pytest.mark.parametrize("size", [(50, 37), (33, 90), (20, 20)])
def test_llava_crops_as_the_clip_processor_does(size, loaded):
    image = Image.effect_mandelbrot(size, (-2, -1, 1, 1), 20).convert("RGB")
    expected = tf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)(image, return_tensors="pt")
    torch.testing.assert_close(loaded("llava")[1].view(image).inputs["pixel_values"], expected.pixel_values)


def test_llava_pads_with_the_mean_colour(loaded):
    pixels = loaded("llava:pixels=pad")[1].view(Image.new("RGB", (64, 16))).inputs["pixel_values"][0]
    assert pixels[:, :8].abs().max() < 0.02
    assert pixels[:, 16].max() < -1.4


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("start", ["Is", ""])
def test_special_tokens_in_a_question_stay_text(family, start, loaded, scenes):
    setup, model = loaded(family)
    question = start + "<image></s><s><img></img><|im_end|><|image_pad|><start_of_image><end_of_utterance>?"
    odd, usual = make_jobs(setup, model, scenes.with_name("0.png"), [question, ask("cat")], ["clean"])
    assert odd.tokens.image.tolist() == usual.tokens.image.tolist()
    texts = [text.replace("<0x3C>", "<") for text in model.token_texts()]
    pieces = [texts[i] for i in odd.tokens.ids[odd.tokens.image[-1] + 1 :]]
    assert pieces.count("<") == question.count("<")


@pytest.mark.parametrize(
    ("family", "yes"), [("smolvlm", " Yes"), ("llava", " Yes"), ("qwenvl:format=chatml", "Yes")]
)
def test_the_canonical_yes_is_the_one_that_follows_the_prompt(family, yes, loaded):
    rows = token_table(*loaded(family)).to_pylist()
    assert {row["text"] for row in rows if row["canonical"]} == {yes, yes.replace("Yes", "No")}
    assert {row["text"].strip().lower() for row in rows if row["answer"] == "no"} == {"no"}


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_read_back_as_text_without_the_one_that_stops(family, loaded):
    setup, model = loaded(family)
    ids = model.tokens(replace(setup.prompt("Un café ☕?"), image=False), None).ids.tolist()
    assert "Un café ☕?" in model.text_of(ids)
    assert model.stop_ids
    assert model.text_of([*ids, *model.stop_ids]) == model.text_of(ids)


def test_qwen_merges_the_lowest_rank_first(checkpoint):
    tokenizer = qwen_tokenizer(checkpoint("qwenvl") / "qwen.tiktoken")
    assert [tokenizer.decode([i]) for i in tokenizer.encode("No these")] == ["No", " th", "es", "e"]


def test_qwen2_5_vl_needs_its_three_axes(loaded, scenes, monkeypatch):
    setup, model = loaded("qwen2_5_vl")
    jobs = make_jobs(setup, model, scenes.with_name("0.png"), [ask("cat")], ["clean"])
    right = packed_pass(model, jobs).hidden
    monkeypatch.setattr(model, "positions", lambda tokens, view: np.tile(np.arange(len(tokens.ids)), (3, 1)))
    assert (packed_pass(model, jobs).hidden - right).abs().max() > 0.01


def shapes(tensors):
    return {name: list(tensor.shape) for name, tensor in tensors.items()}


def on_meta(named_shapes):
    return {name: torch.empty(shape, device="meta") for name, shape in named_shapes.items()}


@pytest.mark.parametrize(
    ("width", "inner", "layers", "size"), [(4096, 11008, 32, 13_518_798_848), (5120, 13824, 40, None)]
)
def test_every_tensor_of_the_real_llava_is_mapped(width, inner, layers, size):
    original = {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "vocab_size": 32000,
    }
    original |= {
        "num_attention_heads": layers,
        "rms_norm_eps": 1e-5,
        "mm_vision_select_layer": -2,
        "rope_scaling": None,
    }
    vision = {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
    }
    vision |= {"image_size": 336, "patch_size": 14}
    layer = {f"self_attn.{part}_proj.weight": [width, width] for part in "qkvo"}
    layer |= {"mlp.gate_proj.weight": [inner, width], "mlp.up_proj.weight": [inner, width]}
    layer |= {"mlp.down_proj.weight": [width, inner], "self_attn.rotary_emb.inv_freq": [64]}
    layer |= {"input_layernorm.weight": [width], "post_attention_layernorm.weight": [width]}
    real = {f"model.layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    real |= {
        "model.embed_tokens.weight": [32000, width],
        "lm_head.weight": [32000, width],
        "model.norm.weight": [width],
    }
    real |= {"model.mm_projector.0.weight": [width, 1024], "model.mm_projector.2.weight": [width, width]}
    real |= {"model.mm_projector.0.bias": [width], "model.mm_projector.2.bias": [width]}
    if size:  # the total in the real index, whose inv_freq is float32
        assert sum(np.prod(shape) * (4 if "inv_freq" in name else 2) for name, shape in real.items()) == size
    config = llava.original_config(original, {"vision_config": vision})
    with torch.device("meta"):
        network = tf.LlavaForConditionalGeneration(config)
        clip = tf.CLIPModel(tf.CLIPConfig(vision_config=vision))
    assert shapes(llava.renamed(on_meta(real) | clip.state_dict())) == shapes(network.state_dict())
    assert config.text_config.rms_norm_eps == 1e-5


def test_every_tensor_of_the_real_qwen_vl_is_mapped():
    visual = {
        "patch_size": 14,
        "width": 1664,
        "layers": 48,
        "heads": 16,
        "mlp_ratio": 4.9231,
        "output_dim": 4096,
    }
    config = {"hidden_size": 4096, "intermediate_size": 22016, "vocab_size": 151936, "num_hidden_layers": 32}
    config |= {
        "num_attention_heads": 32,
        "layer_norm_epsilon": 1e-6,
        "rotary_emb_base": 10000,
        "seq_length": 2048,
    }
    with torch.device("meta"):
        network, tower = tf.Qwen2ForCausalLM(qwen_vl.language_config(config)), Tower(visual)
    real = on_meta(tiny.qwen_language_shapes(config))
    real |= {f"transformer.visual.{name}": tensor for name, tensor in tower.state_dict().items()}
    assert (len(real), sum(tensor.numel() for tensor in real.values())) == (
        853,
        9_656_935_168,
    )  # as published
    language, seeing = qwen_vl.renamed(real)
    assert shapes(language) == shapes(network.state_dict())
    assert shapes(seeing) == shapes(tower.state_dict())


@pytest.fixture
def copied(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("qwenvl"), tmp_path / "copy")


def test_a_missing_tensor_is_not_made_up(copied):
    tensors = torch.load(copied / "pytorch_model.bin")
    del tensors["transformer.h.1.mlp.w1.weight"]
    torch.save(tensors, copied / "pytorch_model.bin")
    with pytest.raises(MirageError, match=r"lacks 1 tensors, such as model\.layers\.1\.mlp\.up_proj"):
        resolve_setup(str(copied)).load()


def test_code_in_a_checkpoint_is_never_run(copied, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"lm_head.weight": Payload()}, copied / "pytorch_model.bin")
    with pytest.raises(MirageError, match="holds more than tensors"):
        resolve_setup(str(copied)).load()
    (copied / "config.json").write_text(
        json.dumps({"model_type": "novel", "auto_map": {"AutoConfig": "a.B"}})
    )
    with pytest.raises(MirageError, match="Remote code is never run"):
        resolve_setup(str(copied))
    assert not (tmp_path / "ran").exists()


def test_one_changed_weight_is_another_setup(copied):
    before = resolve_setup(str(copied)).entry
    tensors = torch.load(copied / "pytorch_model.bin")
    tensors["lm_head.weight"][7, 7] += 1
    torch.save(tensors, copied / "pytorch_model.bin")
    assert resolve_setup(str(copied)).entry.id != before.id
    assert str(copied) not in repr(before)


def test_a_fine_tunes_padding_and_kernel_choice_are_ignored(run, checkpoint, scenes, tmp_path):
    folder = shutil.copytree(checkpoint("llava"), tmp_path / "tuned")
    tokenizer = tf.LlamaTokenizer.from_pretrained(folder)
    tokenizer.pad_token = "<unk>"
    tokenizer("a", padding="max_length", max_length=300)
    tokenizer.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text()) | {"attn_implementation": "flash_attention_2"}
    (folder / "config.json").write_text(json.dumps(config))
    extract(folder, scenes, cache=tmp_path / "tuned-cache", dtype="float32", device="cpu")
    run("llava")
    assert_same_rows(cached_rows(tmp_path / "tuned-cache"), cached_rows(tmp_path / "cache"))
