"""The published models' files, and the folder for what the peers make of them."""

import json
import os
from pathlib import Path

RESNET = "timm/resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _locate(name, file):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    return Path(try_to_load_from_cache(name, file) or hf_hub_download(name, file))


def config(name):
    return json.loads(_locate(name, "config.json").read_text())


def weights(name):
    """The path of the safetensors file."""
    return _locate(name, "model.safetensors")


def tokenizer(name):
    return _locate(name, "tokenizer.json")


def cache_folder(name):
    """A folder that outlasts the run."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = root / "plugrad-benchmarks" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
