"""Whole models, tiny and randomly initialised, in training mode with dropout at 0."""

import copy
import importlib.util
import sys
from unittest import mock

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn

torch = pytest.importorskip("torch")
from tests.nn.torch_import.models import tensors_in  # noqa: E402

pytestmark = pytest.mark.extended

SIZE = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12}
TOKENS = {"vocab_size": 20, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = SIZE | TOKENS
DECODER = {**TEXT, "num_key_value_heads": 1, "head_dim": 4}
VISION = {**SIZE, "image_size": 16, "patch_size": 8}
SIDE = {"layers": 1, "attention_heads": 2, "ffn_dim": 12}
PAIR = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in SIDE.items()}
PAIR |= {"d_model": 8, "decoder_start_token_id": 1, **TOKENS}
T5 = {"d_model": 8, "d_kv": 4, "d_ff": 12, "num_layers": 1, "num_heads": 2, "vocab_size": 20}
WAVE = SIZE | {"conv_dim": (4, 4), "conv_kernel": (4, 3), "conv_stride": (2, 2)}
WAVE |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2, "mask_time_prob": 0.0}


def tokens():
    ids = torch.randint(3, 20, (2, 6))
    return {"input_ids": ids, "attention_mask": (torch.arange(6) < torch.tensor([[6], [4]])).long()}


def labelled():
    return {**tokens(), "labels": torch.randint(3, 20, (2, 6))}


def pixels(*shape):
    return lambda: {"pixel_values": torch.randn(2, *(shape or (3, 16, 16)))}


def wave():
    return {"input_values": torch.randn(2, 40)}


def speech():
    return {"input_features": torch.randn(2, 4, 12), "labels": torch.randint(3, 20, (2, 5))}


TRANSFORMERS = {
    "BertForMaskedLM": (TEXT, labelled),
    "RobertaModel": (TEXT, tokens),
    "AlbertModel": ({**TEXT, "embedding_size": 4}, tokens),
    "DebertaV2Model": (
        {**TEXT, "relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
        tokens,
    ),
    "ModernBertModel": ({**TEXT, "num_hidden_layers": 2, "local_attention": 4}, tokens),
    "MPNetModel": (TEXT, tokens),
    "GPT2LMHeadModel": ({"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 20}, labelled),
    "LlamaForCausalLM": (DECODER, labelled),
    "Gemma2ForCausalLM": ({**DECODER, "sliding_window": 3}, tokens),
    "Qwen3ForCausalLM": (DECODER, tokens),
    "MixtralForCausalLM": ({**DECODER, "num_local_experts": 3}, tokens),
    "GPTNeoXForCausalLM": ({**TEXT, "hidden_size": 16}, tokens),
    "OPTForCausalLM": ({**TEXT, "ffn_dim": 12, "word_embed_proj_dim": 8}, tokens),
    "BloomForCausalLM": ({"hidden_size": 8, "n_layer": 1, "n_head": 2, "vocab_size": 20}, tokens),
    "MambaModel": ({**TEXT, "state_size": 2}, tokens),
    "T5ForConditionalGeneration": ({**T5, "decoder_start_token_id": 0}, labelled),
    "BartForConditionalGeneration": (PAIR, labelled),
    "MarianMTModel": (PAIR, labelled),
    "WhisperForConditionalGeneration": (
        {**PAIR, "num_mel_bins": 4, "max_source_positions": 6},
        speech,
    ),
    "Wav2Vec2Model": (WAVE, wave),
    "WavLMModel": (WAVE, wave),
    "ASTModel": (
        {**SIZE, "patch_size": 4, "num_mel_bins": 16, "max_length": 16},
        lambda: {"input_values": torch.randn(2, 16, 16)},
    ),
    "ViTModel": (VISION, pixels()),
    "Dinov2Model": (VISION, pixels(3, 24, 24)),
    "SwinModel": (
        {"image_size": 16, "patch_size": 2, "embed_dim": 4, "window_size": 2}
        | {"depths": [2, 1], "num_heads": [1, 2]},
        pixels(),
    ),
    "ResNetModel": ({"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]}, pixels()),
    "ConvNextV2Model": ({"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2}, pixels()),
    "SegformerForSemanticSegmentation": (
        {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [4, 8]}
        | {"num_attention_heads": [1, 2], "sr_ratios": [2, 1], "decoder_hidden_size": 4},
        pixels(),
    ),
    "VideoMAEModel": ({**VISION, "num_frames": 4}, pixels(4, 3, 16, 16)),
    "CLIPModel": (
        {"text_config": TEXT, "vision_config": VISION, "projection_dim": 4},
        lambda: tokens() | pixels()(),
    ),
}
TIMM = {
    "resnet10t": {"channels": (4, 4, 8, 8), "stem_width": 8},
    "test_efficientnet": {"channel_multiplier": 0.25},
    "test_nfnet": {},
    "test_vit": {"img_size": 32, "embed_dim": 8, "depth": 1},
    "convnext_atto": {"depths": (1, 1, 1, 1), "dims": (4, 4, 8, 8)},
}


def without_dropout(config):
    for name, value in vars(config).items():
        if "drop" in name and isinstance(value, float):
            setattr(config, name, 0.0)
        elif name.endswith("_config") and hasattr(value, "to_dict"):
            without_dropout(value)
    return config


def shaken(model):
    """Off the initial zeros and ones, behind which a wrong gradient could hide."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.train()


def transformer(name):
    """The model, and a function that draws its inputs."""
    architecture = getattr(pytest.importorskip("transformers"), name)
    torch.manual_seed(0)
    settings, inputs = TRANSFORMERS[name]
    return shaken(architecture(without_dropout(architecture.config_class(**settings)))), inputs


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name, agrees):
    model, inputs = transformer(name)
    tracked = inputs is not wave  # these models set their input's requires_grad themselves
    agrees(model, **inputs(), tolerance=5e-4, track_inputs=tracked)


@pytest.mark.parametrize(
    "name",
    [
        "GPT2LMHeadModel",
        "Gemma2ForCausalLM",  # its window slides
        "T5ForConditionalGeneration",
    ],
)
def test_decoding_with_a_cache(name):
    """Token by token, beside PyTorch's one pass over them all."""
    architecture = getattr(pytest.importorskip("transformers"), name)
    torch.manual_seed(0)
    original = shaken(architecture(architecture.config_class(**TRANSFORMERS[name][0]))).eval()
    ids = torch.randint(3, 20, (2, 9))

    def inputs(part):
        if original.config.is_encoder_decoder:
            return {"input_ids": ids.numpy(), "decoder_input_ids": part}
        return {"input_ids": part}

    expected = original(**{k: torch.as_tensor(x) for k, x in inputs(ids).items()}).logits.detach()
    model = nn.from_torch(original, (), inputs(ids[:, :3]))
    cache = model(**inputs(ids[:, :3])).past_key_values
    for i in range(3, 8):
        output = model(**inputs(ids[:, i : i + 1]), past_key_values=cache)
        assert output.past_key_values is cache
        np.testing.assert_allclose(output.logits.detach()[:, 0], expected[:, i], atol=1e-5)

    step = pg.jit(lambda part, cache: model(**inputs(part), past_key_values=copy.copy(cache)))
    output = step(ids[:, 8:].numpy(), cache)
    np.testing.assert_allclose(output.logits.detach()[:, 0], expected[:, 8], atol=1e-5)
    assert isinstance(output.past_key_values, type(cache))


WAYS = {
    "greedy": {},
    "beams": {"num_beams": 3},
    "sampling": {"do_sample": True, "top_k": 1},  # its draws are ours, so one choice is left
}


@pytest.mark.filterwarnings("error:jit")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "name",
    [
        "LlamaForCausalLM",
        "WhisperForConditionalGeneration",
        "Gemma2ForCausalLM",
        "T5ForConditionalGeneration",
    ],
)
def test_generate_runs_compiled(name, way):
    original, inputs = transformer(name)
    for parameter in original.eval().double().parameters():
        parameter.data *= 4  # so that the tokens vary
    original.generation_config.begin_suppress_tokens = None
    model, traces = nn.from_torch(original), []
    head = model.get_output_embeddings()
    head.register_forward_hook(lambda *_: pg.while_tracing(traces.append, 1))
    model.compile(fullgraph=True)
    given = {k: x.flip(1) for k, x in inputs().items() if k != "labels"}  # padded on the left
    given = {k: x.double() if x.is_floating_point() else x for k, x in given.items()}
    counts = []
    for count in (6, 12):
        options = {"max_new_tokens": count, "min_new_tokens": count, **WAYS[way]}
        found = model.generate(**{k: pg.tensor(x.numpy()) for k, x in given.items()}, **options)
        assert found.tolist() == original.generate(**given, **options).tolist()
        counts.append(len(traces))
    assert counts[0] == counts[1] <= 4


def test_sampling_follows_our_seed():
    original, _ = transformer("LlamaForCausalLM")
    model, texts = nn.from_torch(original.eval()), []
    for seed in (0, 1, 0):
        pg.manual_seed(seed)
        texts.append(
            model.generate(
                pg.tensor([[3]]), do_sample=True, min_new_tokens=8, max_new_tokens=8
            ).tolist()
        )
    assert texts[0] == texts[2] != texts[1]


def test_gradient_checkpointing_of_transformers(agrees, maybe_jit):
    original, inputs = transformer("BertForMaskedLM")
    model = nn.from_torch(original)
    model.gradient_checkpointing_enable()
    agrees(original, **inputs(), model=model, wrap=maybe_jit, tolerance=5e-4)
    assert "checkpoint" in pg.to_text(model(pg.ones((1, 3), pg.int64)).logits)


@pytest.fixture(scope="module")
def timm():
    """It imports torchvision for its data loaders, which its models do not need."""
    if not importlib.util.find_spec("timm"):
        pytest.skip("timm is not installed")
    parts = ["", ".ops", ".ops.misc", ".datasets", ".transforms", ".transforms.functional"]
    stand_in = mock.MagicMock(FrozenBatchNorm2d=type("Frozen", (torch.nn.Module,), {}))
    names = [] if importlib.util.find_spec("torchvision") else [f"torchvision{x}" for x in parts]
    absent = dict.fromkeys(names, stand_in)
    sys.modules.update(absent)
    try:
        return importlib.import_module("timm")
    finally:
        for name in absent:
            del sys.modules[name]


@pytest.mark.parametrize("name", TIMM)
def test_timm(name, timm, agrees):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **TIMM[name])
    agrees(shaken(model).double(), torch.randn(3, 3, 32, 32).double())


def runs_in_onnx(original, to_onnx, inputs, others, tolerance):
    """Imported and exported with a free batch axis, it gives what PyTorch gives."""
    model = nn.from_torch(original.eval(), (), inputs)
    example = {name: x.numpy() for name, x in inputs.items()}
    exported = to_onnx(model, example_kwargs=example, batch_axes=0)
    for given in (inputs, others, {name: x[:1] for name, x in others.items()}):
        with torch.no_grad():
            expected = [x.numpy() for x in tensors_in(original(**given))]
        found = exported(**{name: x.numpy() for name, x in given.items()})
        for ours, theirs in zip(found, expected, strict=True):
            scale = abs(theirs).max()
            np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, strict=True)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_in_onnx(name, to_onnx):
    model, inputs = transformer(name)
    larger = {key: torch.cat([x, inputs()[key], x[:1]]) for key, x in inputs().items()}
    runs_in_onnx(model, to_onnx, inputs(), larger, 1e-4)


@pytest.mark.parametrize("name", TIMM)
def test_timm_in_onnx(name, timm, to_onnx):
    torch.manual_seed(0)
    model = shaken(timm.create_model(name, num_classes=3, **TIMM[name]))
    runs_in_onnx(model, to_onnx, *({"x": torch.randn(n, 3, 32, 32)} for n in (2, 5)), 1e-4)
