"""Real inputs, several files for each model, so that some can calibrate and the others judge."""

from __future__ import annotations

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_images
from transformers import AutoConfig, AutoTokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
_LICENCES = Path("/usr/share/common-licenses")  # of Debian and its kin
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


def _save_prompts(model: str, prompts: np.ndarray, stem: str) -> None:
    """Write each row of tokens as a set of inputs with an empty cache."""
    config = AutoConfig.from_pretrained(model)
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    empty = np.zeros((1, heads, 0, config.hidden_size // config.num_attention_heads), np.float32)
    layers = range(config.num_hidden_layers)
    past = {f"past_key_values.{layer}.{kind}": empty for layer in layers for kind in ("key", "value")}
    for number, ids in enumerate(prompts[:, None]):
        prompt = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        np.savez(f"{stem}{number}.npz", **prompt, **past)


def _smollm2(folder: Path) -> None:
    """Prompts of 64 tokens."""
    _save_prompts(SMOLLM2, passage(SMOLLM2)[: 16 * 64].reshape(16, 64), f"{folder}/smollm2-")


def _long_prompts(folder: Path) -> None:
    """Prompts of 256 tokens: 32 from Python's help to tune on, and 8 from licences to judge on."""
    licences = [(_LICENCES / name).read_text() for name in ("GPL-3", "Apache-2.0", "MPL-2.0")]
    for name, model in (("smollm2", SMOLLM2), ("distilgpt2", DISTILGPT2)):
        encode = AutoTokenizer.from_pretrained(model).encode
        tune, judge = (np.array(encode(" ".join(" ".join(texts).split()))) for texts in (topics.values(), licences))
        starts = {
            "tune": (tune, 256 * np.random.default_rng(0).choice(len(tune) // 256, 32, replace=False)),
            "judge": (judge, np.linspace(0, len(judge) - 257, 8).astype(int)),
        }
        for use, (ids, first) in starts.items():
            (folder / f"{name}-{use}").mkdir()
            _save_prompts(model, ids[first[:, None] + np.arange(256)], f"{folder}/{name}-{use}/")


def _lines(folder: Path) -> None:
    """Pictures of four words each: 8 to tune on, and 16 to judge on."""
    words, random = (_LICENCES / "GPL-3").read_text().split(), np.random.default_rng(0)
    for use, numbers in (("tune", range(8)), ("judge", range(8, 24))):
        (folder / f"ocr-{use}").mkdir()
        for number in numbers:
            image = Image.new("RGB", (320, 48), tuple(random.integers(190, 256, 3)))
            text = " ".join(words[random.integers(len(words) - 9) :][:4])
            ImageDraw.Draw(image).text((8, 4), text, tuple(random.integers(0, 90, 3)), ImageFont.load_default(30))
            pixels = np.moveaxis(np.asarray(image, np.float32) / 127.5 - 1, 2, 0)
            np.savez(folder / f"ocr-{use}" / f"{number}.npz", x=pixels[None])


def write_all(folder: Path) -> None:
    folder.mkdir()
    for write in (_photos, _minilm, _smollm2, _long_prompts, _lines):
        write(folder)
