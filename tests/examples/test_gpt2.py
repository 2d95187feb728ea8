import numpy as np
import pytest

import plugrad as pg

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import gpt2  # noqa: E402

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder with a small random GPT-2, as transformers writes it, and a tokenizer of letters."""
    from tokenizers import Tokenizer, models

    folder = tmp_path_factory.mktemp("gpt2")
    torch.manual_seed(0)
    sizes = {"vocab_size": 26, "n_positions": 16, "n_embd": 12, "n_head": 3, "n_layer": 2}
    config = transformers.GPT2Config(**sizes, initializer_range=0.3, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    letters = {chr(ord("a") + i): i for i in range(26)}
    Tokenizer(models.BPE(letters, [])).save(str(folder / "tokenizer.json"))
    return str(folder)


def assert_matches_transformers(source, tokens):
    # In float64, so that the difference is our rounding alone.
    theirs = transformers.GPT2LMHeadModel.from_pretrained(source).double().eval()
    expected, targets = theirs(torch.tensor(tokens)), torch.tensor(tokens)[:, 1:]
    torch.nn.functional.cross_entropy(expected.logits[:, :-1].mT, targets).backward()

    ours = gpt2.load_model(source)
    with pg.no_grad():
        logits = ours(pg.tensor(tokens)).numpy()
    np.testing.assert_allclose(logits, expected.logits.detach().numpy(), rtol=0, atol=1e-3)
    ours.loss(pg.tensor(tokens)).backward()
    gradients = gpt2.swap_layout({name: x.grad for name, x in ours.named_parameters()})
    for name, x in theirs.transformer.named_parameters():
        error = np.linalg.norm(gradients[name].numpy() - x.grad.numpy())
        assert error < 1e-4 * np.linalg.norm(x.grad.numpy()), name

    prompt = torch.tensor(tokens[:1])
    greedy = theirs.generate(prompt, max_new_tokens=5, do_sample=False, eos_token_id=None)
    assert list(gpt2.generate(ours, tokens[0], 5, temperature=0)) == greedy[0, -5:].tolist()


@pytest.mark.slow
def test_a_small_model_matches_transformers(backend, tiny):
    assert_matches_transformers(tiny, [[3, 1, 4, 1, 5, 9], [2, 7, 1, 8, 2, 8]])


def test_a_fine_tuned_folder_loads_here_and_in_transformers(tiny, tmp_path):
    text, tuned = tmp_path / "text.txt", str(tmp_path / "tuned")
    text.write_text("abcd" * 6)
    gpt2.main(["ab", f"--model={tiny}", f"--fine-tune={text}", f"--save={tuned}", "--tokens=20"])
    passage = [[0, 1, 2, 3] * 3]
    before, after = (gpt2.load_model(s).loss(pg.tensor(passage)).item() for s in (tiny, tuned))
    assert after < before
    assert_matches_transformers(tuned, passage)


@pytest.mark.slow
def test_distilgpt2_matches_transformers(backend):
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokens = tokenizer.encode("The derivative of a sum is the sum of the derivatives, and so")
    assert_matches_transformers("distilbert/distilgpt2", [tokens])
