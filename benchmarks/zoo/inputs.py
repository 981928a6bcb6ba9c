"""Real inputs, several files for each model, so that some can calibrate and the others judge."""

from __future__ import annotations

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from sklearn.datasets import load_sample_images
from transformers import AutoConfig, AutoTokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def passage(tokenizer: str) -> np.ndarray:
    """Return the tokens of some English prose that every Python has: two topics of its own help."""
    text = " ".join(f"{topics['objects']} {topics['execmodel']}".split())
    return np.array(AutoTokenizer.from_pretrained(tokenizer).encode(text, add_special_tokens=False), np.int64)


def _photos(folder: Path) -> None:
    """Crops of scikit-learn's two photographs."""
    random, photos = np.random.default_rng(0), load_sample_images().images
    for number in range(16):
        photo = photos[number % len(photos)]
        top, left = random.integers(0, np.subtract(photo.shape[:2], 224))
        crop = (photo[top : top + 224, left : left + 224] / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        np.savez(folder / f"photos-{number}.npz", image=np.moveaxis(crop, 2, 0)[None].astype(np.float32, order="C"))


def _minilm(folder: Path) -> None:
    """Batches of 16 rows of 32 tokens."""
    tokenizer = AutoTokenizer.from_pretrained(_MINILM)
    batches = passage(_MINILM)[: 4 * 16 * 30].reshape(4, 16, 30)
    for number, rows in enumerate(batches):
        ids = np.array([[tokenizer.cls_token_id, *row, tokenizer.sep_token_id] for row in rows], np.int64)
        masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        np.savez(folder / f"minilm-{number}.npz", input_ids=ids, **masks)


def _smollm2(folder: Path) -> None:
    """Prompts of 64 tokens, with an empty cache."""
    config = AutoConfig.from_pretrained(SMOLLM2)
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    layers = range(config.num_hidden_layers)
    past = {f"past_key_values.{layer}.{kind}": empty for layer in layers for kind in ("key", "value")}
    for number, ids in enumerate(passage(SMOLLM2)[: 16 * 64].reshape(16, 1, 64)):
        prompt = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(64)[None]}
        np.savez(folder / f"smollm2-{number}.npz", **prompt, **past)


def write_all(folder: Path) -> None:
    folder.mkdir()
    for write in (_photos, _minilm, _smollm2):
        write(folder)
