"""Each field of `TrainingArguments` has an effect, or is rejected before the data is read."""

import logging
from dataclasses import fields

import pytest
import torch
from transformers import TrainerCallback, TrainingArguments
from transformers.integrations import INTEGRATION_TO_CALLBACK

from hf_han.data import Examples
from hf_han.training import argument_rules
from hf_han.training.arguments import build_training_arguments, parse_trainer_flags
from hf_han.training.options import OPTION_ALIASES, Options, resolve_options
from hf_han.training.train import Sources, train_model

SMALL = {"epochs": 2, "distillation_steps": 0, "embedding_size": 8, "word_hidden_size": 6, "refit": False}


@pytest.fixture(scope="module")
def train_weights(make_documents):
    sources = Sources(Examples(*make_documents(60)))

    def run_training(output_directory=None, **options):
        model = train_model(sources, resolve_options(SMALL | options), output_directory).model
        return torch.cat([parameter.flatten() for parameter in model.parameters()])

    return run_training


def train_on_missing_file(directory, **options):
    train_model(Sources(directory / "missing.csv"), resolve_options(options), directory)


def test_every_unsupported_field_is_rejected(tmp_path):
    handled = {*argument_rules.SUPPORTED_ARGUMENTS, *OPTION_ALIASES, *(option.name for option in fields(Options))}
    unsupported = {argument.name for argument in fields(TrainingArguments)} - handled
    assert {"per_device_eval_batch_size", "dataloader_drop_last", "save_total_limit", "output_dir"} < unsupported
    for name in unsupported:
        with pytest.raises(ValueError, match=f"^{name} cannot be used"):
            train_on_missing_file(tmp_path, **{name: 7})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr_scheduler_type": "reduce_lr_on_plateau"}, "lr_scheduler_type must be one of"),
        ({"lr_scheduler_type": "cosine_with_min_lr"}, "min_lr"),
        ({"lr_scheduler_kwargs": '{"power": 2}'}, "does not suit lr_scheduler_type='linear'"),
        ({"lr_scheduler_type": "constant", "warmup_steps": 5}, "warmup_steps has no effect"),
        ({"optim": "lomo"}, "optim must be one of"),
        ({"optim_args": "momentum=0.5"}, "accepts no arguments"),
        ({"optim": "sgd", "optim_args": "momentum=-1"}, "optim_args is invalid"),
        ({"optim": "sgd", "adam_beta1": 0.5}, "adam_beta1 has no effect with optim='sgd'"),
        ({"eval_strategy": "epoch", "eval_steps": 5}, "eval_steps has no effect"),
        ({"save_strategy": "best"}, "save_strategy must be one of"),
        ({"load_best_model_at_end": False}, "best validation loss is kept"),
        ({"gradient_accumulation_steps": 0}, "must be at least 1"),
        ({"report_to": "nowhere"}, "is not installed"),
        ({"run_name": "first"}, "without report_to"),
        ({"fp16": True, "use_cpu": True}, "needs a GPU"),
        ({"task": "regression", "label_smoothing_factor": 0.1}, "needs classes"),
    ],
)
def test_ineffective_or_invalid_value_is_rejected_before_reading(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train_on_missing_file(tmp_path, **options)


@pytest.mark.parametrize(
    ("common", "variants"),
    [
        ({"optim": "sgd"}, [{"optim_args": "momentum=0.1"}, {"embedding_rate": 0.1}]),
        ({"optim": "rmsprop"}, [{"optim_args": "alpha=0.5"}, {"embedding_rate": 0.1}]),
        ({"optim": "adagrad"}, [{"weight_decay": 0.5}, {"embedding_rate": 0.1}]),
        ({"optim": "adafactor"}, [{"embedding_rate": 0.1}]),
        (
            {},
            [
                {"weight_decay": "5e-1"},  # As YAML reads it.
                {"adam_beta1": 0.5},
                {"max_grad_norm": 1e-9},
                {"label_smoothing_factor": 0.2},
                {"lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": '{"power": 3}'},
            ],
        ),
    ],
    ids=["sgd", "rmsprop", "adagrad", "adafactor", "adamw"],
)
def test_optimization_arguments_change_the_weights(common, variants, train_weights):
    baseline = train_weights(**common)
    for variant in variants:
        assert not torch.equal(train_weights(**common, **variant), baseline), variant


def test_arguments_that_describe_the_default_run_are_accepted(train_weights):
    actual = train_weights(do_train=True, load_best_model_at_end=True, save_total_limit=1, full_determinism=True)
    assert not torch.are_deterministic_algorithms_enabled()
    torch.testing.assert_close(actual, train_weights())


def test_logging_steps_log_the_training_loss(train_weights, caplog):
    caplog.set_level(logging.INFO, "hf_han")
    train_weights(logging_steps=3)
    assert "Training, step 3: training loss" in caplog.text


@pytest.mark.parametrize("has_output_directory", [True, False])
def test_integration_logs_outlive_the_run(has_output_directory, train_weights, tmp_path, monkeypatch):
    class FileReporter(TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            if "eval_loss" in logs:
                (tmp_path / args.output_dir / "events.txt").write_text(str(logs))

    monkeypatch.setitem(INTEGRATION_TO_CALLBACK, "tensorboard", FileReporter)
    monkeypatch.setattr(argument_rules, "get_available_reporting_integrations", lambda: ["tensorboard"])
    monkeypatch.chdir(tmp_path)
    train_weights(tmp_path / "model" if has_output_directory else None, report_to="tensorboard", refit=True)
    assert (tmp_path / ("model" if has_output_directory else "trainer_output") / "logs/training/events.txt").exists()


def test_without_cuda_training_runs_on_the_cpu_and_accepts_bf16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("transformers.training_args.is_torch_mps_available", lambda: True)
    arguments = build_training_arguments(resolve_options({"bf16": True}))
    assert (arguments.device.type, arguments.bf16) == ("cpu", True)
    assert build_training_arguments(resolve_options({"use_cpu": False})).device.type == "mps"


def test_repeated_report_to_keeps_every_value():
    assert parse_trainer_flags(["--report_to", "a", "--bf16", "--report-to", "b"]) == {
        "report_to": ["a", "b"],
        "bf16": True,
    }
    assert parse_trainer_flags([]) == {}
