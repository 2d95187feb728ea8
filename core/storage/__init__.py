"""Checkpoints: safetensors files whose metadata says how the tensors nest."""
