"""Language models, whose batch size and sequence length may vary."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.zoo.export import export
from benchmarks.zoo.inputs import DISTILGPT2, SMOLLM2, passage

_TOKENS = {0: "batch_size", 1: "sequence_length"}


def distilbert(path: Path) -> None:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", attn_implementation="eager"
    )
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])  # with padding, or the trace would leave the mask out
    inputs = {"input_ids": torch.ones_like(mask), "attention_mask": mask}
    symbols = dict.fromkeys(inputs, _TOKENS) | {"logits": {0: "batch_size"}}
    export(path, model, lambda ids, mask: model(ids, mask).logits, inputs, ["logits"], symbols)


def t5_encoder(path: Path) -> None:
    """Its activations are too large for float16."""
    name = "google/flan-t5-small"
    model = transformers.T5EncoderModel.from_pretrained(name, attn_implementation="eager")
    ids = passage(name)[None, :32]
    np.savez(path.with_name("flan_t5_inputs.npz"), input_ids=ids)
    inputs, symbols = {"input_ids": torch.from_numpy(ids)}, {"input_ids": _TOKENS}
    export(path, model, lambda ids: model.encoder(ids)[0], inputs, ["last_hidden_state"], symbols)


def smollm2(path: Path) -> None:
    """One step of decoding, with a KV cache. The tied output layer is exported as the embedding's transpose."""
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32, attn_implementation="eager")
    config = model.config

    def step(ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> tuple:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        # The mask is built here because transformers' own way cannot be traced with varying lengths.
        is_earlier = torch.arange(mask.shape[1]) <= positions.unsqueeze(2)
        is_visible = (is_earlier & (mask.unsqueeze(1) > 0)).unsqueeze(1)
        bias = torch.where(is_visible, 0.0, torch.finfo(torch.float32).min)
        hidden = model.model(ids, attention_mask=bias, position_ids=positions, past_key_values=cache, use_cache=True)[0]
        return model.lm_head(hidden), *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    batch, old, new = 2, 5, 3
    inputs = {
        "input_ids": torch.ones(batch, new, dtype=torch.long),
        "attention_mask": torch.ones(batch, old + new, dtype=torch.long),
        "position_ids": torch.arange(old, old + new).repeat(batch, 1),
    }
    outputs = ["logits"]
    symbols = dict.fromkeys(("input_ids", "position_ids", "logits"), _TOKENS)
    symbols["attention_mask"] = {0: "batch_size", 1: "total_sequence_length"}
    for layer in range(config.num_hidden_layers):
        for kind in ("key", "value"):
            before, after = f"past_key_values.{layer}.{kind}", f"present.{layer}.{kind}"
            inputs[before] = torch.zeros(batch, config.num_key_value_heads, old, config.head_dim)
            outputs.append(after)
            symbols[before] = {0: "batch_size", 2: "past_sequence_length"}
            symbols[after] = {0: "batch_size", 2: "total_sequence_length"}
    export(path, model, step, inputs, outputs, symbols)


class _Decoding(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.lm = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, past: list) -> tuple:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.lm(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def distilgpt2(path: Path) -> None:
    """One step of decoding, by the dynamo exporter. A few inputs of its tied output layer dwarf the rest."""
    model = transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2)
    config, (batch, old, new) = model.config, (2, 5, 3)
    names = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    past = [torch.zeros(batch, config.n_head, old, config.n_embd // config.n_head) for _ in names]
    ids, mask = (torch.ones(batch, length, dtype=torch.long) for length in (new, old + new))
    torch.onnx.export(
        _Decoding(model).eval(),
        (ids, mask, torch.arange(old, old + new).repeat(batch, 1), past),
        str(path),
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(_TOKENS, {0: "batch_size", 1: "total"}, _TOKENS, [{0: "batch_size", 2: "past"}] * len(names)),
    )
