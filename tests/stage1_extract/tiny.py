"""Tiny random checkpoints of each family, in the layouts of the real ones."""

import base64
import io
import json
import re

import sentencepiece
import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from stage1_extract.conditions.paper import ICD_PREFIXES
from stage1_extract.models.qwen_vl_vision import Tower

SENTENCES = [
    "Is there a cat in the image? Answer yes or no.",
    "Answer the question using a single word or phrase. USER: ASSISTANT:",
    *(f"{word} {word}" for word in ("Yes", "No", "yes", "no")),
    "a\n\n\n\nb\n\nc",
] * 20
LANGUAGE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 4,
}


def randomised(module):
    """Weights large enough that every input moves the logits."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in module.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        is_gain = weight.ndim == 1 and name.endswith("weight")
        weight.data = (
            1 + 0.1 * noise if is_gain else noise * 1.5 / weight[0].numel() ** 0.5 / (3 - min(weight.ndim, 2))
        )
    return module


def template(begin, turn, image, end, reply):
    return (
        begin + "{% for m in messages %}" + turn + "{% for c in m.content %}"
        "{% if c.type == 'image' %}" + image + "{% else %}{{ c.text }}{% endif %}{% endfor %}"
        + end + "{% endfor %}{% if add_generation_prompt %}" + reply + "{% endif %}"
    )  # fmt: skip


def byte_tokenizer(special, **named):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        initial_alphabet=alphabet, special_tokens=["<s>", "</s>", *special], show_progress=False
    )
    backend.train_from_iterator(SENTENCES, trainer)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        extra_special_tokens=named,
    )


def save(folder, network, *others):
    for part in (randomised(network), *others):
        part.save_pretrained(folder)
    return folder


def smolvlm(folder):
    tiles = [f"<row_{i}_col_{j}>" for i in range(1, 7) for j in range(1, 7)]
    tokenizer = byte_tokenizer(
        ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *tiles]
    )
    images = Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    chat = template("<s>", "{{ m.role }}:", "<image>", "<end_of_utterance>\n", "Assistant:")
    config = tf.Idefics3Config(
        text_config=LANGUAGE | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=VISION,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        scale_factor=2,
        pad_token_id=1,
    )
    processor = tf.Idefics3Processor(images, tokenizer, image_seq_len=16, chat_template=chat)
    return save(folder, tf.Idefics3ForConditionalGeneration(config), processor)


def llava_next(folder):
    tokenizer = byte_tokenizer(["<image>"], image_token="<image>")
    grids = [[32, 64], [64, 32], [64, 64]]
    images = tf.LlavaNextImageProcessorPil(
        size={"shortest_edge": 32}, crop_size=32, image_grid_pinpoints=grids
    )
    no_system = "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}[INST] "
    processor = tf.LlavaNextProcessor(
        images,
        tokenizer,
        patch_size=4,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("", no_system, "<image>\n", " [/INST]", ""),
    )
    config = tf.LlavaNextConfig(
        text_config=LANGUAGE | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=VISION | {"model_type": "clip_vision_model"},
        image_token_index=tokenizer.image_token_id,
        image_grid_pinpoints=grids,
    )
    return save(folder, tf.LlavaNextForConditionalGeneration(config), processor)


def gemma3(folder):
    named = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer = byte_tokenizer([*named.values(), "<start_of_turn>", "<end_of_turn>"], **named)
    chat = template(
        "<s>",
        "<start_of_turn>{{ m.role + '\n' }}",
        "<start_of_image>",
        "<end_of_turn>\n",
        "<start_of_turn>model\n",
    )
    images = tf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    config = tf.Gemma3Config(
        text_config=LANGUAGE | {"vocab_size": len(tokenizer), "head_dim": 8, "sliding_window": 24},
        vision_config=VISION,
        mm_tokens_per_image=16,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )
    processor = tf.Gemma3Processor(images, tokenizer, chat_template=chat, image_seq_length=16)
    return save(folder, tf.Gemma3ForConditionalGeneration(config), processor)


def qwen_grid(folder, kind, vision, chat="<|im_start|>assistant\n", **language):
    marks = [
        "<|image_pad|>",
        "<|video_pad|>",
        "<|vision_start|>",
        "<|vision_end|>",
        "<|im_start|>",
        "<|im_end|>",
    ]
    tokenizer = byte_tokenizer(marks)
    image, video, start, end = tokenizer.convert_tokens_to_ids(marks[:4])
    picture = "<|vision_start|><|image_pad|><|vision_end|>"
    tokenizer.chat_template = template("", "<|im_start|>{{ m.role + '\n' }}", picture, "<|im_end|>\n", chat)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    config = kind.config_class(
        text_config=LANGUAGE
        | language
        | {"vocab_size": len(tokenizer), "rope_parameters": rope, "bos_token_id": 0, "eos_token_id": 1},
        vision_config={"depth": 2, "num_heads": 2, "patch_size": 4} | vision,
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )
    images = tf.Qwen2VLImageProcessorPil(patch_size=4, size={"shortest_edge": 64, "longest_edge": 2048})
    return save(folder, kind(config), tokenizer, images)


QWEN_VISION = {"hidden_size": 16, "intermediate_size": 24, "out_hidden_size": 32}
DEEPSTACK = QWEN_VISION | {"num_position_embeddings": 9, "deepstack_visual_indexes": [0, 1, 2], "depth": 3}


def qwen2_vl(folder):
    return qwen_grid(folder, tf.Qwen2VLForConditionalGeneration, {"embed_dim": 16, "hidden_size": 32})


def qwen2_5_vl(folder):
    windows = {"window_size": 16, "fullatt_block_indexes": [1]}
    return qwen_grid(folder, tf.Qwen2_5_VLForConditionalGeneration, QWEN_VISION | windows)


def qwen3_vl(folder):
    return qwen_grid(folder, tf.Qwen3VLForConditionalGeneration, DEEPSTACK, head_dim=8)


def qwen3_vl_moe(folder):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "head_dim": 8}
    return qwen_grid(folder, tf.Qwen3VLMoeForConditionalGeneration, DEEPSTACK, **experts)


def internvl(folder):
    named = {"start_image_token": "<img>", "end_image_token": "</img>"}
    named |= {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"}
    tokenizer = byte_tokenizer([*named.values(), "<|im_start|>", "<|im_end|>"], **named)
    tokenizer.chat_template = template(
        "", "<|im_start|>{{ m.role + '\n' }}", "<IMG_CONTEXT>\n", "<|im_end|>\n", "<|im_start|>assistant\n"
    )
    config = tf.InternVLConfig(
        text_config=LANGUAGE | {"model_type": "qwen2", "vocab_size": len(tokenizer)},
        vision_config=VISION | {"image_size": [32, 32], "patch_size": [8, 8]},
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    images = tf.GotOcr2ImageProcessorPil(size={"height": 32, "width": 32}, max_patches=4)
    save(folder, tf.InternVLForConditionalGeneration(config), tokenizer, images)
    (folder / "processor_config.json").write_text(
        '{"processor_class": "InternVLProcessor", "image_seq_length": 4}'
    )
    return folder


def instructblip(folder):
    llama_tokenizer(folder)
    tokenizer = tf.LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
    words = sorted(
        {*re.findall(r"\w+|\S", " ".join([*SENTENCES, *ICD_PREFIXES, "car dining table"]).lower())}
    )
    marks = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    reader = tf.BertTokenizer({word: i for i, word in enumerate([*marks, *words])})
    images = tf.BlipImageProcessorPil(size={"height": 32, "width": 32})
    processor = tf.InstructBlipProcessor(images, tokenizer, reader, num_query_tokens=8)
    config = tf.InstructBlipConfig(
        text_config=LANGUAGE | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=VISION,
        qformer_config=VISION | {"vocab_size": len(reader), "max_position_embeddings": 64},
        num_query_tokens=8,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    return save(folder, tf.InstructBlipForConditionalGeneration(config), processor)


def llama_tokenizer(folder):
    """Writes tokenizer.model, and returns the size of its vocabulary."""
    folder.mkdir(parents=True, exist_ok=True)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "legacy": false}')
    return len(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()))


def llava_network(words, language=LANGUAGE, vision=VISION):
    config = tf.LlavaConfig(
        text_config=language | {"model_type": "llama", "vocab_size": words + 64, "rms_norm_eps": 1e-5},
        vision_config=vision | {"model_type": "clip_vision_model"},
        image_token_index=words,
        tie_word_embeddings=False,
    )
    return tf.LlavaForConditionalGeneration(config)


def llava(folder):
    return save(folder, llava_network(llama_tokenizer(folder)))


def llava_original(folder):
    """The weights of `llava`, with the tower in a folder beside."""
    words = llama_tokenizer(folder)
    inner = (network := randomised(llava_network(words))).model
    tensors = {f"model.{name}": tensor for name, tensor in inner.language_model.state_dict().items()}
    tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"][:words]
    tensors["lm_head.weight"] = network.lm_head.weight.data[:words]
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.zeros(4)
    for index, layer in (
        (0, inner.multi_modal_projector.linear_1),
        (2, inner.multi_modal_projector.linear_2),
    ):
        tensors |= {f"model.mm_projector.{index}.{name}": t for name, t in layer.state_dict().items()}
    torch.save(tensors, folder / "pytorch_model.bin")
    config = {"model_type": "llava", "vocab_size": words, "rms_norm_eps": 1e-5, "mm_vision_select_layer": -2}
    (folder / "config.json").write_text(json.dumps(LANGUAGE | config | {"mm_vision_tower": "../tower"}))
    (tower := folder.parent / "tower").mkdir()
    seeing = {
        f"vision_model.{k.removeprefix('vision_model.')}": v
        for k, v in inner.vision_tower.state_dict().items()
    }
    torch.save(seeing | {"logit_scale": torch.ones(())}, tower / "pytorch_model.bin")
    (tower / "config.json").write_text(json.dumps({"model_type": "clip", "vision_config": VISION}))
    return folder


def qwen_language_shapes(config):
    width, inner, words = config["hidden_size"], config["intermediate_size"] // 2, config["vocab_size"]
    layer = {
        "ln_1.weight": [width],
        "ln_2.weight": [width],
        "attn.c_attn.weight": [3 * width, width],
        "attn.c_attn.bias": [3 * width],
        "attn.c_proj.weight": [width, width],
        "mlp.w1.weight": [inner, width],
        "mlp.w2.weight": [inner, width],
        "mlp.c_proj.weight": [width, inner],
    }
    shapes = {
        f"transformer.h.{n}.{k}": v for n in range(config["num_hidden_layers"]) for k, v in layer.items()
    }
    ends = {"transformer.wte.weight": [words, width], "lm_head.weight": [words, width]}
    return shapes | ends | {"transformer.ln_f.weight": [width]}


def qwenvl(folder):
    folder.mkdir(parents=True, exist_ok=True)
    pieces = [bytes([byte]) for byte in range(256)] + [
        b"es",
        b"Yes",
        b"No",
        b" Yes",
        b" No",
        b"th",
        b" th",
        b" the",
    ]
    lines = (base64.b64encode(piece) + b" %d\n" % rank for rank, piece in enumerate(pieces))
    (folder / "qwen.tiktoken").write_bytes(b"".join(lines))
    visual = {
        "image_size": 32,
        "patch_size": 4,
        "width": 16,
        "layers": 2,
        "heads": 2,
        "mlp_ratio": 2,
        "output_dim": 128,
    }
    config = LANGUAGE | {"model_type": "qwen", "hidden_size": 128, "vocab_size": 490, "visual": visual}
    config |= {"layer_norm_epsilon": 1e-6, "rotary_emb_base": 10000, "seq_length": 2048}
    (folder / "config.json").write_text(json.dumps(config))
    shapes = qwen_language_shapes(config)
    weights = randomised(
        torch.nn.ParameterDict({k.replace(".", "/"): torch.empty(v) for k, v in shapes.items()})
    )
    tensors = {name.replace("/", "."): weight.data for name, weight in weights.items()}
    tensors |= {f"transformer.visual.{k}": v for k, v in randomised(Tower(visual)).state_dict().items()}
    torch.save(tensors, folder / "pytorch_model.bin")
    return folder
