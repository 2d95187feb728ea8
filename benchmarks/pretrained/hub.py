"""The published models' files."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

RESNET = "timm/resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _locate(name, file):
    return Path(try_to_load_from_cache(name, file) or hf_hub_download(name, file))


def config(name):
    return json.loads(_locate(name, "config.json").read_text())


def weights(name):
    """The path of the safetensors file."""
    return _locate(name, "model.safetensors")
