"""Export the zoo into the benchmarks' cache folder, or into $PZKM_ZOO. What is there already is kept."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.models import ZOO, zoo_folder

# The module and function that write each family, given the path of its main file.
FAMILIES = {
    "ResNet-18": ("vision", "resnet"),
    "ViT": ("vision", "vit"),
    "DistilBERT": ("text", "distilbert"),
    "T5": ("text", "t5_encoder"),
    "T5-folder": ("translation", "t5_folder"),
    "SmolLM2": ("text", "smollm2"),
    "SmolLM2-genai": ("published", "smollm2_genai"),
    "SmolLM2-gguf": ("gguf_export", "smollm2"),
    "distilgpt2": ("text", "distilgpt2"),
    "OCR": ("published", "ocr"),
    "Forest": ("tabular", "forest"),
    "inputs": ("inputs", "write_all"),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(FAMILIES)}; default: all")
    names = parser.parse_args().names or list(FAMILIES)
    if unknown := set(names) - set(FAMILIES):
        parser.error(f"no such family: {', '.join(unknown)}")
    folder = zoo_folder()
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        target = folder / ZOO.get(name, name)
        if not target.exists():
            module, function = FAMILIES[name]
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                draft = Path(scratch, target.name)
                getattr(import_module(f"benchmarks.zoo.{module}"), function)(draft)
                # The target comes last, so that an export that was interrupted is made again.
                for path in sorted(Path(scratch).iterdir(), key=draft.__eq__):
                    os.replace(path, folder / path.name)
        print(target)


if __name__ == "__main__":
    main()
