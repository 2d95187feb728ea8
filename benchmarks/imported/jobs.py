"""Whole jobs on transformers' own models. Each has one source for every contender.

A job loads its model, and returns what is timed: a function from a `library` to arrays.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import transformers

from benchmarks.pretrained import hub

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
COMPARED_STEPS = 20  # rounding sends longer runs apart
PROMPT_LENGTHS = (21, 34, 12, 45)


def _load(architecture, name, **settings):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**hub.config(name) | settings)
    return architecture.from_pretrained(
        hub.weights(name).parent, config=config, dtype=torch.float32
    )


def _sentences(rng, count):
    """Tokens and their mask, padded to the longest of lengths like those of real sentences."""
    lengths = np.clip(rng.lognormal(3.0, 0.5, count), 4, 128).astype(int)
    mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
    return rng.integers(1000, 30000, mask.shape) * mask, mask


def epoch(steps=70, batch=16, **settings):
    """Fine-tuning MiniLM with dynamic padding and a short last batch, then evaluating it."""
    architecture = transformers.AutoModelForSequenceClassification
    original, rng = (
        _load(architecture, hub.MINILM, **NO_DROPOUT | settings),
        np.random.default_rng(0),
    )
    sizes = [batch] * (steps - 1) + [batch // 3]
    training = [(*_sentences(rng, size), rng.integers(2, size=size)) for size in sizes]
    evaluation = [_sentences(rng, size) for size in sizes[-steps // 5 :]]

    def run(library):
        model = library.adopt(original)
        optimizer = library.optim.AdamW(model.parameters(), lr=2e-5)

        @library.jit
        def step(tokens, mask, labels):
            optimizer.zero_grad()
            loss = model(tokens, attention_mask=mask, labels=labels).loss
            loss.backward()
            optimizer.step()
            return loss

        @library.jit
        @library.no_grad()
        def predict(tokens, mask):
            return model(tokens, attention_mask=mask).logits

        model.train()
        losses = [step(*map(library.tensor, arrays)).item() for arrays in training]
        model.eval()
        logits = [predict(*map(library.tensor, arrays)).numpy() for arrays in evaluation]
        assert np.isfinite(np.concatenate(logits)).all()
        return [np.array(losses[:COMPARED_STEPS])]

    return run


def serve(requests=500):
    """MiniLM's embeddings for requests of 1 to 9 sentences, from 3 threads."""
    original, rng = _load(transformers.AutoModel, hub.MINILM), np.random.default_rng(0)
    batches = [_sentences(rng, count) for count in rng.integers(1, 10, requests)]

    def run(library):
        model = library.adopt(original)

        @library.jit
        @library.no_grad()
        def embed(tokens, mask):
            states = model(tokens, attention_mask=mask).last_hidden_state
            weights = mask[:, :, None].to(states.dtype)
            return (states * weights).sum(dim=1) / weights.sum(dim=1)

        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(lambda x: embed(*map(library.tensor, x)).numpy(), batches))

    return run


def _language_model(write, lengths):
    original = _load(transformers.AutoModelForCausalLM, hub.SMOLLM)
    rng = np.random.default_rng(0)
    prompts = [rng.integers(100, 10000, (1, length)) for length in lengths]

    def run(library):
        model = library.adopt(original)
        library.compile(model)
        with library.no_grad():
            return [np.array(write(model, library.tensor(prompt))) for prompt in prompts]

    return run


def decode(tokens=60, lengths=PROMPT_LENGTHS):
    """SmolLM2 continues 4 prompts, by the loop in the manual."""

    def write(model, prompt):
        output, written = model(prompt), []
        cache = output.past_key_values
        for _ in range(tokens):
            token = output.logits[:, -1:].argmax(-1)
            output = model(token, past_key_values=cache)
            written.append(token.item())
        return written

    return _language_model(write, lengths)


def generate(tokens=60, lengths=PROMPT_LENGTHS):
    """The same by `model.generate`."""

    def write(model, prompt):
        options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
        return model.generate(prompt, do_sample=False, **options).tolist()

    return _language_model(write, lengths)
