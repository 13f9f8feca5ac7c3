"""Run under `accelerate launch` by test_distributed.py: train without and with interruptions, and report."""

# ruff: noqa: E402
import hashlib
import json
import signal
import sys
from pathlib import Path

from hf_han.training.launch import configure_launch

configure_launch()  # Before the slow imports, because the first process is replaced by a launcher.

from hf_han.core.log_output import show_log
from hf_han.training import train
from hf_han.training.options import resolve_options
from hf_han.training.trainer import HANTrainer

directory = Path(sys.argv[1])
report = {"preparation_count": 0, "weights": []}
sources = train.Sources(directory / "data.csv", test=directory / "test.csv", unlabelled=directory / "unlabelled.csv")
options = resolve_options(
    {"epochs": 3, "batch_size": 4, "distillation_steps": 6, "embedding_size": 12, "word_hidden_size": 8}
)
read_inputs, training_step, step_ranks = train.read_inputs, HANTrainer.training_step, []


def count_preparation(*arguments):
    report["preparation_count"] += 1
    return read_inputs(*arguments)


def interrupt_step(trainer, *arguments):
    step_ranks.append(trainer.args.process_index)
    if len(step_ranks) in (25, 85) and trainer.args.process_index == 1:  # Inside the second epoch of each stage.
        signal.raise_signal(signal.SIGINT)
    return training_step(trainer, *arguments)


def record_weights(name, **keywords):
    with show_log():
        result = train.train_model(sources, options, directory / name, **keywords)
    weights = b"".join(weight.numpy().tobytes() for weight in result.model.state_dict().values())
    report["weights"].append(hashlib.sha256(weights).hexdigest())


train.read_inputs = count_preparation
record_weights("uninterrupted")
HANTrainer.training_step = interrupt_step
while len(report["weights"]) < 2:
    try:
        record_weights("resumed", resume=True)
    except KeyboardInterrupt:
        continue
(directory / f"rank-{step_ranks[0]}.json").write_text(json.dumps(report))
