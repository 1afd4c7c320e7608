"""llama.cpp's batched decoding of a Llama model. It needs `llama-batched-bench` on PATH, and `gguf`.

Build it for the CPU at hand. conda-forge's x86 build uses no AVX, and is many times slower.
"""

import json
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import torch

PROGRAM = "llama-batched-bench"

_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def is_installed() -> bool:
    return bool(shutil.which(PROGRAM) and find_spec("gguf"))


def write_gguf(model, path: Path, dtype: torch.dtype) -> None:
    """The model's own weights, for timing alone: with no tokenizer, and rotary pairs in our order."""
    import gguf

    decoder, config, writer = model.decoder, model.decoder.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(model.max_length)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(len(decoder.layers))
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(len(model.head))
    writer.add_tokenizer_model("none")
    weights = {
        "token_embd": decoder.embed_tokens.weight[: len(model.head)],
        "output_norm": decoder.norm.weight,
        "output": model.head.weight,
    }
    for depth, layer in enumerate(decoder.layers):
        weights |= {f"blk.{depth}.{name}": layer.get_submodule(ours).weight for name, ours in _LAYER.items()}
    for name, weight in weights.items():
        writer.add_tensor(
            f"{name}.weight", weight.to("cpu", dtype if weight.ndim == 2 else torch.float32).numpy()
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tokens_a_second(model, dtype: torch.dtype, prompt: int, steps: int, streams: list[int]) -> list[float]:
    """For each number of streams. Its other settings are its defaults, with keys and values in float16."""
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model, path := Path(folder, "model.gguf"), dtype)
        options = {
            "-m": path,
            "-npp": prompt,
            "-ntg": steps,
            "-npl": ",".join(map(str, streams)),
            "-c": max(streams) * 256 * -(-(prompt + steps) // 256),
            "-t": torch.get_num_threads(),
            "--output-format": "jsonl",
        }
        command = [PROGRAM, *(str(word) for pair in options.items() for word in pair)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [json.loads(line)["speed_tg"] for line in output.splitlines() if line.startswith("{")]
