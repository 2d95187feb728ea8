"""Train a small GPT on the characters of a text file, then sample from it.

python examples/char_gpt.py book.txt --checkpoint run.safetensors
mpiexec -n 2 python examples/char_gpt.py book.txt --checkpoint run.safetensors
"""

import argparse
from pathlib import Path

from tqdm import tqdm

import plugrad as pg
from gpt_model import GPT, generate, passages_of, read_text
from plugrad import optim
from plugrad.nn.data import DataLoader
from plugrad.optim import distributed


def parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--checkpoint", type=Path, help="resume from this file and save to it")
    sizes = {"steps": 2000, "batch": 16, "context": 64, "width": 128, "heads": 4, "layers": 4}
    for name, default in {**sizes, "dropout": 0.1, "sample": 400}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"({default})")
    return parser.parse_args(argv)


def main(argv=None):
    args = parse_arguments(argv)
    rank, ranks = distributed.rank(), distributed.world_size()
    text = read_text(args.text)
    alphabet = "".join(sorted(set(text)))
    codes = {character: code for code, character in enumerate(alphabet)}
    passages = passages_of([codes[character] for character in text], args.context)

    pg.random.seed(0)
    model = GPT(len(alphabet), args.context, args.width, args.heads, args.layers, args.dropout)
    optimizer = distributed.DataParallel(optim.AdamW(model.parameters(), lr=2e-3))
    loader = DataLoader(passages, args.batch, shuffle=True, rank=rank, world_size=ranks)
    parts = {"model": model, "opt": optimizer, "data": loader, "rng": pg.random.default_generator()}

    done = 0
    if args.checkpoint and args.checkpoint.exists():
        saved = pg.load(args.checkpoint)
        if saved["alphabet"] != alphabet:
            raise SystemExit(f"{args.checkpoint} was trained on a text with other characters")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["done"]
        distributed.split_generator()

    @pg.jit
    def step(batch, weight):
        optimizer.zero_grad()
        loss = model.loss(batch)
        (loss * weight).backward()
        optimizer.step()
        return loss

    with tqdm(initial=done, total=args.steps, unit="step", disable=rank > 0) as progress:
        while done < args.steps:
            for batch in loader:
                loss = step(batch, loader.weight).item()
                done += 1
                progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
                progress.update()
                if args.checkpoint and (done % 200 == 0 or done == args.steps):
                    state = {name: part.state_dict() for name, part in parts.items()}
                    distributed.save({**state, "done": done, "alphabet": alphabet}, args.checkpoint)
                if done == args.steps:
                    break

    if rank == 0:
        sample = generate(model, [codes[text[0]]], args.sample)
        print(text[0] + "".join(alphabet[code] for code in sample))


if __name__ == "__main__":
    main()
