"""Load a Llama-style model, optionally fine-tune it with LoRA, and stream its answer.

pip install huggingface_hub tokenizers tqdm
python examples/llama.py "Why is the sky blue?"
python examples/llama.py "Why is the sky blue?" --bits 8
python examples/llama.py "Chapter 1" --plain --bits 4 --fine-tune book.txt
python examples/llama.py "Chapter 1" --plain --fine-tune book.txt --save tuned
python examples/llama.py "Chapter 2" --plain --model tuned
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from tqdm import tqdm

import plugrad as pg
from gpt_model import passages_of, read_text, replace_file
from llama_model import Llama, add_lora, merge_lora
from plugrad import nn, optim
from plugrad.nn.data import DataLoader

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def locate(source):
    """A local folder, or else the downloaded one of a model on Hugging Face."""
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import snapshot_download

    needed = ["config.json", "tokenizer.json", "model*.safetensors*"]
    return Path(snapshot_download(source, allow_patterns=needed))


def read_config(folder):
    return json.loads((folder / "config.json").read_text(encoding="utf-8"))


def load_model(folder, dtype="float32"):
    dtype = getattr(pg, dtype)
    model = Llama(read_config(folder)).to(dtype)
    model.load_state_dict(pg.load(folder, dtype=dtype))
    return model


def save_model(model, source, folder):
    """Write a folder that this script and the transformers library can both load."""
    config = read_config(source) | {"dtype": model.model.norm.weight.dtype.name}
    config.pop("torch_dtype", None)  # the older name
    folder.mkdir(parents=True, exist_ok=True)
    pg.save(model.state_dict(), folder / "model.safetensors")
    replace_file(folder / "config.json", json.dumps(config, indent=2).encode())
    replace_file(folder / "tokenizer.json", (source / "tokenizer.json").read_bytes())


def generate(model, prompt, count, temperature=0.3):
    """Yield `count` tokens that follow those of `prompt`. Temperature 0 takes the likeliest."""
    caches = model.new_caches(len(prompt) + count)

    # The cache has a fixed size and the positions are a tensor, so one trace serves every token.
    @pg.no_grad()
    def next_token(tokens, positions):
        logits = model.logits(model.model(tokens, positions, caches)[0, -1]).float()
        return pg.random.categorical(logits / temperature) if temperature else logits.argmax()

    compiled = pg.jit(next_token)
    token = next_token(pg.tensor([prompt]), pg.arange(len(prompt)))  # once, so not worth compiling
    for position in range(len(prompt), len(prompt) + count):
        yield token.item()
        token = compiled(token.reshape(1, 1), pg.tensor([position]))


def fine_tune(model, tokens, steps, lr=1e-3, length=128):
    """Train adapters on a tokenised text and leave them in `model`. Returns each step's loss."""
    loader = DataLoader(passages_of(tokens, length), batch_size=1, shuffle=True)
    optimizer = optim.AdamW(add_lora(model).values(), lr=lr)

    @pg.jit
    def step(batch):
        optimizer.zero_grad()
        loss = model.loss(batch)
        loss.backward()
        optimizer.step()
        return loss

    losses, epochs = [], itertools.chain.from_iterable(itertools.repeat(loader))
    for batch in (progress := tqdm(itertools.islice(epochs, steps), total=steps, unit="step")):
        losses.append(step(batch).item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("prompt")
    add("--plain", action="store_true", help="continue the prompt instead of answering it")
    add("--model", default=SMOLLM, help="a name on Hugging Face, or a folder")
    add("--dtype", choices=["float32", "bfloat16"], default="float32")
    add("--bits", type=int, choices=[8, 4], help="quantize the weights to so many")
    add("--tokens", type=int, default=200, help="the most to generate")
    add("--temperature", type=float, default=0.3, help="0 always takes the likeliest token")
    add("--fine-tune", type=Path, metavar="TEXT", help="a UTF-8 file to train on first")
    add("--steps", type=int, default=50, help="of fine-tuning")
    add("--length", type=int, default=128, help="tokens in a step of fine-tuning")
    add("--save", type=Path, metavar="FOLDER", help="where to write the model")
    args = parser.parse_args(argv)
    if not args.prompt:
        parser.error("the prompt is empty")
    if min(args.tokens, args.temperature, args.steps) < 0 or args.length < 1:
        parser.error("--length must be positive, and no other number may be negative")
    if args.bits and args.save:
        parser.error("--save writes floats for transformers to load, so it excludes --bits")
    text = args.fine_tune and read_text(args.fine_tune)

    folder = locate(args.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if not args.plain and tokenizer.token_to_id("<|im_start|>") is None:
        parser.error("this model does not chat in SmolLM2's format; pass --plain")
    model = load_model(folder, args.dtype)
    if args.bits:
        nn.quantize(model, args.bits)
    if args.fine_tune:
        fine_tune(model, tokenizer.encode(text).ids, args.steps, length=args.length)
        if not args.bits:  # a quantized weight cannot take the correction
            merge_lora(model)
    if args.save:
        save_model(model, folder, args.save)

    prompt = tokenizer.encode(args.prompt if args.plain else CHAT.format(args.prompt)).ids
    ends = np.atleast_1d(read_config(folder).get("eos_token_id")).tolist()
    stream = DecodeStream(skip_special_tokens=True)  # it holds back half a character
    print(args.prompt if args.plain else "", end="")
    for token in generate(model, prompt, args.tokens, args.temperature):
        if token in ends:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
