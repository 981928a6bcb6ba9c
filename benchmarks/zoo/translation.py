"""T5-small as a deployment: an encoder, a decoder for the first step and one for the rest, and the tokenizer."""

from __future__ import annotations

from pathlib import Path

import torch
import transformers

from benchmarks.zoo.export import export

_NAME = "google-t5/t5-small"


def t5_folder(folder: Path) -> None:
    model = transformers.T5ForConditionalGeneration.from_pretrained(_NAME, attn_implementation="eager")
    config, graphs = model.config, folder / "onnx"
    graphs.mkdir(parents=True)
    config.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(_NAME).save_pretrained(folder)

    def step(ids: torch.Tensor, states: torch.Tensor, *past: torch.Tensor) -> tuple:
        own = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            own.update(keys, values, layer)
        cache = transformers.EncoderDecoderCache(own, transformers.DynamicCache())
        logits = model(encoder_outputs=(states,), decoder_input_ids=ids, past_key_values=cache).logits
        return logits, *(tensor for layer in own.layers for tensor in (layer.keys, layer.values))

    caches = [f"{layer}.{kind}" for layer in range(config.num_decoder_layers) for kind in ("key", "value")]
    ids = {"input_ids": torch.ones(2, 3, dtype=torch.long)}
    states = {"encoder_hidden_states": torch.zeros(2, 6, config.d_model)}
    past = {f"past_key_values.{name}": torch.zeros(2, config.num_heads, 4, config.d_kv) for name in caches}
    axes = {"input_ids": {0: "batch", 1: "sequence"}, "encoder_hidden_states": {0: "batch", 1: "source"}}
    axes |= {name: {0: "batch", 2: "past"} for name in past}
    outputs = ["logits", *(f"present.{name}" for name in caches)]
    for name, function, inputs, results in (
        ("encoder", lambda ids: model.encoder(ids)[0], ids, ["last_hidden_state"]),
        ("decoder", step, ids | states, outputs),
        ("decoder_with_past", step, {"input_ids": ids["input_ids"][:, :1]} | states | past, outputs),
    ):
        export(graphs / f"{name}_model.onnx", model, function, inputs, results, {key: axes[key] for key in inputs})
