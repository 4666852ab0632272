"""Run, fine-tune or plan a Llama, from one model definition (llm/model.py) under five strategies or "auto".

    mpirun -n 4 python examples/llama.py generate --strategy 2d --mesh data=2,model=2 --prompt "The sea" --tokens 16
    mpirun -n 2 python examples/llama.py train --strategy fsdp --text book.txt --checkpoint run.safetensors
    mpirun -n 4 python examples/llama.py train --mesh stage=2,data=2 --micro-batches 4 --batch 8 --text book.txt
    python examples/llama.py plan

generate and train need: pip install "lazy-boxing[llama,mpich]"
"""

import argparse
import math
import sys
from dataclasses import replace
from pathlib import Path

from llm.config import DEFAULT_MODEL, LLAMA_70B, model_folder, read_config, read_tokenizer
from llm.finetuning import Trainer, record_training
from llm.generation import Generator
from llm.model import STRATEGIES, make_strategy

import boxing as bx

AXES = "stage", "data", "model"


def generate(options):
    folder, config, tokenizer, strategy = open_model(options)
    prompt = tokenizer.encode(options.prompt).ids
    ids = Generator(config, strategy, options.checkpoint or folder, len(prompt), options.tokens).continuation(prompt)
    if bx.rank() == 0:
        print(tokenizer.decode(ids))


def train(options):
    from tqdm import tqdm

    checkpoint = options.checkpoint
    if not checkpoint.parent.is_dir():
        raise ValueError(f"there is no folder {checkpoint.parent} for the checkpoint. Make it first.")
    text = read_text(options.text, options.encoding)
    folder, config, tokenizer, strategy = open_model(options)
    ids = tokenizer.encode(text).ids
    trainer = Trainer(config, strategy, ids, options.batch, options.length, micro_batches=options.micro_batches)
    if checkpoint.exists():
        trainer.resume_from(checkpoint)
    else:
        trainer.start_from(folder)
    first = trainer.steps_done
    with tqdm(initial=first, total=max(options.steps, first), unit="step", disable=bx.rank() != 0) as bar:
        for step in range(first + 1, options.steps + 1):
            loss = trainer.step(options.lr * min(1, step / options.warmup))
            bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            bar.update()
            if step % options.save_every == 0 or step == options.steps:
                bx.save_checkpoint(checkpoint, trainer.exe)
    if bx.rank() == 0:
        print(
            f"{checkpoint} is at step {max(options.steps, first)}"
            + (f", loss {loss:.4f}" if first < options.steps else "")
        )


def plan(options):
    config = replace(LLAMA_70B, layers=options.layers)
    mesh = options.mesh or default_mesh(options.strategy, 256, config)
    strategy = make_strategy(options.strategy, mesh, config)
    graph = record_training(config, strategy, options.batch, options.length, options.micro_batches)
    limit = options.memory_limit and options.memory_limit * 2**30
    compiled = bx.compile(graph, memory_limit=limit)
    count = sum(math.prod(shape) for shape, _ in config.weights().values())
    print(f"An AdamW step of {count / 1e9:.1f} billion parameters, on {options.batch} x {options.length} tokens")
    print(f"The weights and their optimiser state, in float32, take {3 * 4 * count / 2**30:,.0f} GiB in all")
    print(compiled)


def open_model(options):
    ranks = bx.world_size()
    if options.mesh and (needed := len(options.mesh.ranks)) != ranks:
        raise ValueError(f"--mesh has {needed} ranks, but the job has {ranks}. Launch it with mpirun -n {needed}.")
    folder = model_folder(options.model, progress=bx.rank() == 0)
    config = read_config(folder)
    mesh = options.mesh or default_mesh(options.strategy, ranks, config)
    return folder, config, read_tokenizer(folder), make_strategy(options.strategy, mesh, config)


def default_mesh(strategy, ranks, config):
    widest = min(math.isqrt(ranks), config.kv_heads)
    narrow = max(n for n in range(1, widest + 1) if ranks % n == 0)
    model = {"tensor": ranks, "2d": narrow, "auto": narrow}.get(strategy, 1)
    return bx.Mesh(data=ranks // model, model=model)


def read_text(path, encoding):
    try:
        text = path.read_text(encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} can't be read as {encoding} ({error}). Name its --encoding.") from None
    if "\0" in text:
        raise ValueError(f"{path} is not {encoding} text, as it has NUL characters. Name its --encoding.")
    return text.removeprefix("\ufeff")


def mesh_argument(text):
    """An axis that is left out has size 1."""
    pairs = [[side.strip() for side in part.partition("=")[::2]] for part in text.split(",")]
    sizes = {name: positive(size) for name, size in pairs if name in AXES}
    if len(sizes) < len(pairs):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a mesh. Name data, model or both, and perhaps stage, as in stage=2,data=2"
        )
    stages = sizes.pop("stage", 1)
    sizes |= {name: 1 for name in AXES[1:] if name not in sizes}
    return bx.Mesh(stage=stages, **sizes) if stages > 1 else bx.Mesh(**sizes)


def positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def rate(text):
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return float(text)


def argument_parser():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run, strategy, summary):
        sub = commands.add_parser(run.__name__, help=summary, description=summary)
        sub.set_defaults(run=run)

        def option(flag, default, about, **more):
            shown = about if default is None else f"{about} (default: {default})"
            sub.add_argument(flag, default=default, help=shown, **more)

        option("--strategy", strategy, "how the model is split", choices=STRATEGIES)
        option(
            "--mesh", None, "such as stage=2,data=2,model=2; by default one that suits the strategy", type=mesh_argument
        )
        if run is not generate:
            option("--micro-batches", 1, "parts of a batch, which keep the stages busy together", type=positive)
        if run is not plan:
            option("--model", DEFAULT_MODEL, "a name on the Hugging Face Hub, or a folder")
        return option

    option = command(generate, "tensor", "print the greedy continuation of a prompt")
    option("--prompt", None, "plain text; no chat template is applied", required=True)
    option("--tokens", 16, "the most tokens to add", type=positive)
    option("--checkpoint", None, "a file that train saved, to use in place of the model's weights", type=Path)

    option = command(train, "fsdp", "fine-tune on a text file")
    option("--text", None, "the text file", type=Path, required=True)
    option("--encoding", "utf-8", "the text's encoding")
    option("--checkpoint", Path("llama.safetensors"), "resumed from if it exists, and saved to", type=Path)
    option("--steps", 100, "the step to stop at", type=positive)
    option("--save-every", 50, "steps between checkpoints", type=positive)
    option("--batch", 4, "windows of text in a step", type=positive)
    option("--length", 64, "tokens in a window", type=positive)
    option("--lr", 1e-4, "the learning rate", type=rate)
    option("--warmup", 10, "steps over which the learning rate rises", type=positive)

    option = command(plan, "2d", "print the plan of a Llama-70B training step on 256 ranks, with no MPI or weights")
    option("--batch", 256, "sequences in a step", type=positive)
    option("--length", 512, "tokens in a sequence", type=positive)
    option("--layers", LLAMA_70B.layers, "layers", type=positive)
    option("--memory-limit", None, "GiB a rank", type=float)
    return parser


def main():
    options = argument_parser().parse_args()
    try:
        options.run(options)
    except ModuleNotFoundError as error:
        sys.exit(f'llama.py: {error}. Run pip install "lazy-boxing[llama]".')
    except (bx.BoxingError, OSError, ValueError) as error:
        sys.exit(f"llama.py: {getattr(error, 'reason', error)}")


if __name__ == "__main__":
    main()
