"""Load GPT-2's published weights, optionally fine-tune them, and generate text.

pip install huggingface_hub tokenizers tqdm
python examples/gpt2.py "The meaning of life is"
python examples/gpt2.py "Chapter 1" --fine-tune book.txt --save tuned
python examples/gpt2.py "Chapter 2" --model tuned
"""

import argparse
import itertools
import json
from pathlib import Path

from tokenizers import Tokenizer
from tqdm import tqdm

import plugrad as pg
from gpt_model import GPT, generate, passages_of, read_text, replace_file
from plugrad import optim
from plugrad.nn.data import DataLoader


def locate(source, name):
    """A file of a local folder, or else of a model on Hugging Face."""
    if Path(source).is_dir():
        return Path(source, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(source, name))


def swap_layout(weights):
    """GPT-2's files hold each linear weight as (in, out); `nn.Linear` holds it as (out, in)."""
    return {name: x.T if ".c_" in name and x.ndim == 2 else x for name, x in weights.items()}


def load_model(source):
    config = json.loads(locate(source, "config.json").read_text())
    sizes = (config[key] for key in ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer"))
    model = GPT(*sizes, dropout=config["resid_pdrop"])
    weights = {
        name.removeprefix("transformer."): x
        for name, x in pg.load(locate(source, "model.safetensors")).items()
        if not name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))  # masks, a tie
    }
    model.load_state_dict(swap_layout(weights))
    return model.eval()


def save_model(model, source, folder):
    """Write a folder that this script and the transformers library can both load."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "tokenizer.json"):
        replace_file(folder / name, locate(source, name).read_bytes())
    pg.save(swap_layout(model.state_dict()), folder / "model.safetensors")


def fine_tune(model, tokens, steps, batch_size=4, length=64):
    """Train on a tokenised text, and return each step's loss."""
    optimizer = optim.AdamW(model.parameters(), lr=5e-5)
    loader = DataLoader(passages_of(tokens, min(length, model.context)), batch_size, shuffle=True)

    @pg.jit
    def step(batch):
        optimizer.zero_grad()
        loss = model.loss(batch)
        loss.backward()
        optimizer.step()
        return loss

    model.train()
    losses, epochs = [], itertools.chain.from_iterable(itertools.repeat(loader))
    for batch in (progress := tqdm(itertools.islice(epochs, steps), total=steps, unit="step")):
        losses.append(step(batch).item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("prompt")
    add("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    add("--tokens", type=int, default=40, help="how many to generate")
    add("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    add("--fine-tune", type=Path, metavar="TEXT", help="a UTF-8 file to train on first")
    add("--steps", type=int, default=50, help="of fine-tuning")
    add("--save", type=Path, metavar="FOLDER", help="where to write the model")
    args = parser.parse_args(argv)

    tokenizer = Tokenizer.from_file(str(locate(args.model, "tokenizer.json")))
    prompt = tokenizer.encode(args.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    model = load_model(args.model)
    if args.fine_tune:
        text = read_text(args.fine_tune)
        fine_tune(model, tokenizer.encode(text).ids, args.steps)
    if args.save:
        save_model(model, args.model, args.save)
    continuation = generate(model, prompt, args.tokens, args.temperature)
    print(tokenizer.decode([*prompt, *tqdm(continuation, total=args.tokens, unit="token")]))


if __name__ == "__main__":
    main()
