import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer, models, pre_tokenizers

import boxing as bx
from examples.llm.config import LLAMA_70B, read_config, read_tokenizer
from examples.llm.finetuning import Trainer, record_training
from examples.llm.generation import Generator
from examples.llm.model import Llama, make_strategy
from tests.launch import ROOT, mpirun
from tests.shared_job import on_ranks
from tests.training import real_model, tiny

SCRIPT = ROOT / "examples" / "llama.py"
SETUPS = [
    ("none", 2, 1),
    ("batch", 3, 1),
    ("fsdp", 4, 1),
    ("tensor", 1, 4),
    ("tensor", 3, 2),
    ("2d", 2, 2),
    ("2d", 2, 3),
    ("none", 1, 1, 2),
    ("2d", 2, 2, 2),
]
ROWS = np.random.default_rng(1).integers(0, 37, (3, 6))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    tokenizer = Tokenizer(models.WordLevel({f"w{k}": k for k in range(37)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "text.txt").write_text(words(tiny.TEXT_IDS))
    return folder, *tiny.write_model(folder)


def words(ids):
    return " ".join(f"w{k}" for k in ids)


def strategy_for(config, name, data, model, stages=None):
    mesh = bx.Mesh(stage=stages, data=data, model=model) if stages else bx.Mesh(data=data, model=model)
    return make_strategy(name, mesh, config)


def script(*arguments):
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, SCRIPT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, env=variables)


@pytest.fixture(scope="module")
def slopes():
    """For each weight, a random direction and the loss's slope along it, by central differences."""

    @cache
    def of(folder):
        weights, rng, found = safetensors.numpy.load_file(folder / "model.safetensors"), np.random.default_rng(2), {}
        for name, w in weights.items():
            way = rng.normal(size=w.shape)
            ahead, behind = (tiny.loss_of(weights | {name: w + step * way}, ROWS) for step in (1e-6, -1e-6))
            found[name] = way, (ahead - behind) / 2e-6
        return found

    return of


def check_gradients(folder, weights, setup, slopes, transport="simulate"):
    config = read_config(folder)
    llama = Llama(config, strategy_for(config, *setup))
    loss = llama.loss(3, 5)
    llama.graph.output("loss", loss)
    for name, gradient in zip(llama.weights, bx.grad(loss, llama.weights.values())):
        llama.graph.output(name, gradient)
    exe = bx.compile(llama.graph).load(transport=transport)
    for name in exe.variables:
        exe.variables[name] = weights[name]
    found = exe(tokens=ROWS[:, :-1], targets=ROWS[:, 1:])
    assert float(found["loss"]) == pytest.approx(tiny.loss_of(weights, ROWS), rel=1e-5)
    for name, (way, slope) in slopes(folder).items():
        assert np.vdot(found[name].numpy(), way) == pytest.approx(slope, rel=1e-3, abs=1e-5), name


@pytest.mark.parametrize("setup", SETUPS, ids=str)
def test_loss_and_gradients_are_numpys_under_every_strategy(model, setup, slopes):
    check_gradients(model[0], model[2], setup, slopes)


def test_a_tied_table_gets_the_gradients_of_both_uses(tmp_path, slopes):
    check_gradients(tmp_path, tiny.write_model(tmp_path, tie_word_embeddings=True)[1], ("2d", 3, 2), slopes)


def check_decoding(model, setup, transport):
    folder, config, weights = model
    generator = Generator(config, strategy_for(config, *setup), folder, 4, 8, transport)
    for prompt in [3, 1, 4, 1], [27, 18, 28, 18]:
        assert generator.continuation(prompt) == tiny.greedy(weights, prompt, 8)


@pytest.mark.parametrize("setup", SETUPS, ids=str)
def test_decoding_with_the_cache_gives_the_tokens_of_decoding_without(model, setup):
    check_decoding(model, setup, "simulate")


def test_the_decoding_plan_takes_the_layouts_that_auto_chose_for_the_prompt(model, monkeypatch):
    # Slow arithmetic makes splitting pay at this size, and differently for one token and for many.
    monkeypatch.setattr(bx, "compile", partial(bx.compile, topology=bx.Topology(flops=1e6)))
    check_decoding(model, ("auto", 3, 1), "simulate")


def check_2d_on_real_ranks(model, slopes):
    for transport in "shared", "mpi":
        check_decoding(model, ("2d", 2, 3), transport)
        check_gradients(model[0], model[2], ("2d", 2, 3), lambda folder: slopes, transport)


def test_2d_decodes_and_differentiates_on_real_ranks(model, slopes):
    on_ranks(6, check_2d_on_real_ranks, model, slopes(model[0]))


def test_2d_lays_the_weights_out_as_its_table_says(model):
    mesh, config = bx.Mesh(data=2, model=2), model[1]
    for name, weight in Llama(config, make_strategy("2d", mesh, config)).weights.items():
        kind = name.split(".")[-2].removesuffix("_proj")
        spec = ("data", "model") if kind in ("q", "k", "v", "down") else () if "norm" in kind else ("model", "data")
        assert weight.layout == mesh.spec(*spec), name


def test_a_run_resumed_under_each_strategy_in_turn_continues_the_same_loss_curve(model, tmp_path):
    folder, config, weights = model

    def trainer(*setup):
        return Trainer(config, strategy_for(config, *setup), tiny.TEXT_IDS, 3, 7, "simulate")

    unbroken = trainer("none", 1, 1)
    unbroken.start_from(folder)
    bx.save_checkpoint(path := tmp_path / "run.safetensors", unbroken.exe)
    expected, losses = [unbroken.step(0.01) for _ in range(8)], []
    for setup in ("fsdp", 4, 1), ("2d", 2, 3), ("tensor", 1, 4), ("batch", 2, 1):
        resumed = trainer(*setup)
        resumed.resume_from(path)
        losses += [resumed.step(0.01) for _ in range(2)]
        bx.save_checkpoint(path, resumed.exe)
    first_rows = unbroken.windows[np.random.default_rng(0).integers(len(unbroken.windows), size=3)]
    assert losses[0] == pytest.approx(tiny.loss_of(weights, first_rows), rel=1e-5)
    assert losses == pytest.approx(expected, rel=1e-4)
    assert losses[-1] < losses[0] - 0.5


@pytest.mark.parametrize(
    ("setup", "tied"), [(("fsdp", 3, 1, 2), True), (("tensor", 1, 2, 2), False), (("2d", 2, 2, 2), True)], ids=str
)
def test_a_pipeline_resumes_a_run_that_had_none(tmp_path, setup, tied):
    config, _ = tiny.write_model(tmp_path, tie_word_embeddings=tied)
    unbroken = Trainer(config, strategy_for(config, "none", 1, 1), tiny.TEXT_IDS, 7, 5, "simulate")
    unbroken.start_from(tmp_path)
    unbroken.step(0.01)
    bx.save_checkpoint(path := tmp_path / "run.safetensors", unbroken.exe)
    resumed = Trainer(config, strategy_for(config, *setup), tiny.TEXT_IDS, 7, 5, "simulate", micro_batches=3)
    resumed.resume_from(path)
    assert [resumed.step(0.01) for _ in range(3)] == pytest.approx([unbroken.step(0.01) for _ in range(3)], rel=1e-4)


@pytest.mark.parametrize("setup", [("none", 1, 1, 4), ("fsdp", 2, 1, 2), ("tensor", 1, 2, 2)], ids=str)
def test_the_stages_of_a_large_model_work_side_by_side(setup):
    config = replace(LLAMA_70B, layers=4, vocab=256)
    alone, pipelined = (
        bx.compile(record_training(config, strategy_for(config, *each), 16, 1024, count)).predicted_run_seconds
        for each, count in ((setup[:3], 1), (setup, 8))
    )
    # At most half of 1F1B's idle time.
    assert pipelined <= alone / setup[3] * (8 + (setup[3] - 1) / 2) / 8


def test_the_command_generates_under_mpi(model):
    folder, _, weights = model
    only_model = "--strategy", "2d", "--mesh", "model=3"
    done = mpirun(3, SCRIPT, "generate", "--model", folder, "--prompt", "w3 w1 w4", "--tokens", "5", *only_model)
    assert done.stdout == words(tiny.greedy(weights, [3, 1, 4], 5)) + "\n"


def test_the_command_trains_with_one_bar_and_resumes_on_another_mesh(model, tmp_path):
    folder, config, _ = model
    path = tmp_path / "run.safetensors"
    common = ["train", "--model", folder, "--text", folder / "text.txt", "--checkpoint", path, "--length", 7]
    common += ["--lr", 0.01, "--warmup", 4]
    first = mpirun(3, SCRIPT, *common, "--steps", 2)
    assert first.stderr.count("0/2") == 1
    second = mpirun(4, SCRIPT, *common, "--steps", 5, "--mesh", "stage=2,data=2", "--micro-batches", 2)
    unbroken = Trainer(config, strategy_for(config, "none", 1, 1), tiny.TEXT_IDS, 4, 7, "simulate")
    unbroken.start_from(folder)
    losses = [unbroken.step(0.01 * min(1, step / 4)) for step in range(1, 6)]
    assert "is at step 5" in second.stdout
    assert float(second.stdout.split()[-1]) == pytest.approx(losses[-1], abs=2e-4)
    tuned = tiny.greedy(safetensors.numpy.load_file(path), [3, 1], 4)
    assert tuned != tiny.greedy(model[2], [3, 1], 4)
    done = script("generate", "--model", folder, "--checkpoint", path, "--prompt", "w3 w1", "--tokens", 4)
    assert done.stdout == words(tuned) + "\n", done.stderr


def test_the_command_plans_256_ranks_with_no_weights():
    done = script("plan", "--layers", 1)
    assert "data=32 x model=8" in done.stdout and "peak" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "encoding, options, cause",
    [
        ("utf-16", [], "--encoding"),
        ("utf-8", [], "longer text"),
        ("utf-8", ["--lr", "nan"], "between 0 and 1"),
        ("utf-8", ["--strategy", "none", "--mesh", "dta=1"], "Name data, model or both"),
        ("utf-8", ["--mesh", "data=2,data=1"], "Name data, model or both"),
        ("utf-8", ["--mesh", "data=2"], "mpirun -n 2"),
    ],
)
def test_the_command_says_why_it_cannot_train(model, tmp_path, encoding, options, cause):
    (text := tmp_path / "text.txt").write_text("w1 w2", encoding)
    done = script("train", "--model", model[0], "--text", text, "--checkpoint", tmp_path / "run.safetensors", *options)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_training_stops_at_a_file_that_is_no_run_and_at_a_step_that_is_not_finite(model):
    folder, config, _ = model
    trainer = Trainer(config, strategy_for(config, "none", 1, 1), tiny.TEXT_IDS, 2, 7, "simulate")
    with pytest.raises(ValueError, match="another --checkpoint"):
        trainer.resume_from(folder / "model.safetensors")
    trainer.start_from(folder)
    trainer.exe.variables["model.norm.weight"] = np.full(config.embed, 1e25, "float32")
    with pytest.raises(ValueError, match="gradient norm of inf"):
        trainer.step(0.01)


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"rope_scaling": {"rope_type": "llama3"}}, "this example has only"),
        ({"attention_bias": True}, "this example has only"),
        ({"tie_word_embeddings": "false"}, "true or false"),
        ({"num_attention_heads": 0}, "above 0"),
        ({"hidden_size": None}, "no 'hidden_size'"),
        ({"quantization_config": {"quant_method": "fp8"}}, "not quantised"),
        ({"eos_token_id": "2"}, "a token id"),
        ({"num_key_value_heads": 4}, "must divide"),
    ],
    ids=str,
)
def test_a_model_that_would_be_computed_wrongly_is_refused(tmp_path, change, cause):
    (tmp_path / "config.json").write_text(json.dumps(tiny.SETTINGS | change))
    with pytest.raises(ValueError, match=cause):
        read_config(tmp_path)


def test_the_command_begins_with_bos_and_stops_where_generation_config_says(model, tmp_path):
    _, weights = tiny.write_model(tmp_path)
    template = [{"SpecialToken": {"id": "w1", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    adds_bos = {
        "type": "TemplateProcessing",
        "single": template,
        "pair": [*template, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"w1": {"id": "w1", "ids": [1], "tokens": ["w1"]}},
    }
    tokenizer = json.loads((model[0] / "tokenizer.json").read_text()) | {"post_processor": adds_bos}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    ids = tiny.greedy(weights, [1, 5], 6)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [ids[3]]}))
    wanted = ids[: ids.index(ids[3])]
    assert wanted and wanted != tiny.greedy(weights, [5], len(wanted))
    done = mpirun(1, SCRIPT, "generate", "--model", tmp_path, "--prompt", "w5", "--tokens", "6")
    assert done.stdout.strip() == words(wanted)


def test_rope_theta_is_found_where_either_version_of_transformers_puts_it(tmp_path):
    for change in {"rope_theta": 7}, {"rope_theta": None, "rope_parameters": {"rope_theta": 7, "rope_type": "default"}}:
        (tmp_path / "config.json").write_text(json.dumps(tiny.SETTINGS | change))
        assert read_config(tmp_path).rope_theta == 7


def test_a_tokenizer_that_was_saved_with_truncation_reads_the_whole_text(model, tmp_path):
    settings = json.loads((model[0] / "tokenizer.json").read_text())
    settings["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    assert read_tokenizer(tmp_path).encode(words(range(9))).ids == list(range(9))


needs_cases = pytest.mark.skipif(
    "BOXING_CASES" not in os.environ, reason="BOXING_CASES names no folder with llama.json"
)


@needs_cases
def test_smollm2_in_two_stages_under_2d_matches_transformers():
    case = json.loads(Path(os.environ["BOXING_CASES"], "llama.json").read_text())
    assert max(real_model.compare(case, "2d", bx.Mesh(stage=2, data=2, model=2), "simulate").values()) < 1e-3


@pytest.mark.long
@needs_cases
def test_smollm2_under_2d_matches_transformers_on_real_ranks():
    case = Path(os.environ["BOXING_CASES"], "llama.json")
    assert "same tokens" in mpirun(4, "-m", "tests.training.real_model", case, "2d", 2, 2, timeout=300).stdout
