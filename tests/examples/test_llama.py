import json
import string

import numpy as np
import pytest

import plugrad as pg

tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("tqdm")

import llama  # noqa: E402

CONFIG = {
    "model_type": "llama",
    "vocab_size": 26,
    "hidden_size": 16,
    "intermediate_size": 24,
    "hidden_act": "silu",
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "tie_word_embeddings": False,
    "eos_token_id": None,
}


def write_tiny(folder, **changes):
    """A small random model, with a tokenizer of letters."""
    pg.random.seed(0)
    config = CONFIG | changes
    (folder / "config.json").write_text(json.dumps(config))
    pg.save(llama.Llama(config).state_dict(), folder / "model.safetensors")
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({letter: i for i, letter in enumerate(string.ascii_lowercase)}, [])
    )
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def test_streaming_with_a_cache_gives_the_text_of_whole_passes(tmp_path, capsys):
    model, tokens = llama.load_model(write_tiny(tmp_path)), np.array([[7, 4, 24, *[0] * 8]])
    for last in range(2, 10):  # attention is causal, so the padding changes nothing
        tokens[0, last + 1] = model(pg.tensor(tokens))[0, last].argmax().item()
    llama.main(["hey", "--plain", f"--model={tmp_path}", "--tokens=8", "--temperature=0"])
    assert capsys.readouterr().out == "".join(chr(ord("a") + x) for x in tokens[0]) + "\n"


def test_another_architecture_is_refused():
    with pytest.raises(ValueError, match=r"unscaled positions, not .*llama3"):
        llama.Llama(CONFIG | {"rope_scaling": {"rope_type": "llama3"}})


def assert_matches_transformers(folder, tokens):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    theirs = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ours, prompt = llama.load_model(folder), torch.tensor([tokens])
    with pg.no_grad(), torch.no_grad():
        logits, expected = ours(pg.tensor([tokens])).numpy(), theirs(prompt).logits.numpy()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    greedy = theirs.generate(prompt, max_new_tokens=5, do_sample=False, eos_token_id=None)
    assert list(llama.generate(ours, tokens, 5, temperature=0)) == greedy[0, -5:].tolist()


@pytest.mark.extended
def test_lora_learns_through_two_projections_and_its_folder_loads_in_transformers(tmp_path):
    text, tuned = tmp_path / "text.txt", tmp_path / "tuned"
    text.write_text("abcd" * 6)
    options = [f"--fine-tune={text}", "--length=12", "--steps=100", f"--save={tuned}", "--tokens=0"]
    llama.main(["ab", "--plain", f"--model={write_tiny(tmp_path)}", *options])
    before, after = llama.load_model(tmp_path), llama.load_model(tuned)
    passage = pg.tensor([[0, 1, 2, 3] * 3])
    assert after.loss(passage) < 0.8 * before.loss(passage)
    old, new = before.state_dict(), after.state_dict()
    changed = {name.split(".")[-2] for name in old if (old[name] != new[name]).any()}
    assert changed == {"q_proj", "v_proj"}
    assert_matches_transformers(tuned, [3, 1, 4, 1, 5, 9])


@pytest.mark.extended
def test_lora_learns_over_a_4_bit_model(tmp_path, capsys):
    (text := tmp_path / "text.txt").write_text("abcd" * 6)
    options = [f"--fine-tune={text}", "--length=12", "--steps=100", "--tokens=6", "--temperature=0"]
    folder = write_tiny(tmp_path, hidden_size=64)
    llama.main(["ab", "--plain", f"--model={folder}", "--bits=4", *options])
    assert capsys.readouterr().out == "abcdabcd\n"


@pytest.mark.slow
def test_smollm2_matches_transformers():
    folder = llama.locate(llama.SMOLLM)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_matches_transformers(folder, tokenizer.encode(llama.CHAT.format("Who was Euler?")).ids)
