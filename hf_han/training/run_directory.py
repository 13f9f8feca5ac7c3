"""The files of a run in its output directory, besides the model.

.hf-han.lock                                   while a run is active
hf-han-checkpoints/<fingerprint>/plan/         the `RunPlan`
hf-han-checkpoints/<fingerprint>/<stage>/      one checkpoint: step-N, or done
hf-han-checkpoints/teacher/                    the outputs of `teacher_model`, which all runs share
"""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from hf_han.core.atomic_write import translate_write_errors, write_atomically
from hf_han.core.errors import format_option
from hf_han.training.checkpoint_migration import rebuild_v1_plan
from hf_han.training.fingerprint import compute_fingerprint
from hf_han.training.inputs import TrainingInputs
from hf_han.training.options import Options
from hf_han.training.plan import RunPlan, load_plan, save_plan
from hf_han.training.preparation import TrainingSetup, prepare_training

logger = logging.getLogger(__name__)

_LOCK_FILE, _CHECKPOINTS_DIRECTORY, _PLAN_DIRECTORY = ".hf-han.lock", "hf-han-checkpoints", "plan"


@contextlib.contextmanager
def lock_output_directory(output_dir: Path) -> Iterator[None]:
    """Create `output_dir` and exclude other runs from it. The operating system releases the lock of a killed run."""
    lock = FileLock(output_dir / _LOCK_FILE, blocking=False)
    try:
        with translate_write_errors(output_dir):
            output_dir.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=output_dir).close()
        lock.acquire()
    except Timeout:
        raise OSError(
            f"Another training run is writing to {output_dir}. Wait for it, or choose another "
            f"{format_option('output_dir')}."
        ) from None
    try:
        yield
    finally:
        # `FileLock` rejects a lock on an unlinked file, so this is safe before the release. Windows refuses it.
        with contextlib.suppress(OSError):
            (output_dir / _LOCK_FILE).unlink()
        lock.release()


def get_teacher_directory(output_dir: Path) -> Path:
    return output_dir / _CHECKPOINTS_DIRECTORY / "teacher"


def remove_finished_run(directory: Path) -> None:
    """Remove a run's checkpoints, and the teacher's outputs unless another run may resume with them."""
    remove_checkpoint_directory(directory)
    teacher_directory = get_teacher_directory(directory.parent.parent)
    if list(directory.parent.glob("*")) == [teacher_directory]:
        remove_checkpoint_directory(teacher_directory)


def open_run(
    output_dir: Path, inputs: TrainingInputs, user_options: Options, world_size: int, resume: bool | None
) -> tuple[TrainingSetup, Path]:
    """Return the setup and the checkpoint directory of this run, from its stored plan if it has a checkpoint."""
    root = output_dir / _CHECKPOINTS_DIRECTORY
    existing = {path.parent.parent for name in ("step-*", "done") for path in root.glob(f"*/*/{name}")}
    new_directory = root / compute_fingerprint(inputs, user_options.explicit_values, world_size)
    directory, plan = new_directory, None
    if directory not in existing and any(not (path / _PLAN_DIRECTORY).exists() for path in existing):
        name, v1_plan = rebuild_v1_plan(inputs, user_options, world_size)
        if root / name in existing:
            directory, plan = root / name, v1_plan

    if directory in existing and resume is not False:
        plan = plan or _load_stored_plan(directory, inputs.options)
        logger.info(f"Resuming from the checkpoint in {directory}. To start anew, add {format_option('resume', False)}")
        return prepare_training(inputs, plan), directory
    if existing - {directory}:
        message = f"The checkpoints in {root} were made with other data, options or number of processes"
        if resume:
            option = format_option("resume", True)
            raise ValueError(f"{message}. Repeat that run's command, or omit {option} to start a new run.")
        logger.info(f"{message}. They are kept, and a new run starts")
    elif resume:
        logger.info("There is no checkpoint, so a new run starts")

    setup = prepare_training(inputs)  # First, so that invalid options do not cost the existing checkpoint.
    unstarted = {path.parent for path in root.glob(f"*/{_PLAN_DIRECTORY}")} - existing
    for path in directory, new_directory, *unstarted:
        remove_checkpoint_directory(path)
    with translate_write_errors(new_directory), write_atomically(new_directory) as temporary_directory:
        (temporary_directory / _PLAN_DIRECTORY).mkdir()
        save_plan(setup.plan, temporary_directory / _PLAN_DIRECTORY)
    return setup, new_directory


def _load_stored_plan(directory: Path, options: Options) -> RunPlan:
    try:
        return load_plan(directory / _PLAN_DIRECTORY, options)
    except Exception as error:  # tokenizers raises a plain `Exception` for a corrupt file.
        raise OSError(
            f"Cannot resume from {directory}: {error}. To start anew, add {format_option('resume', False)}."
        ) from error


def remove_checkpoint_directory(directory: Path) -> None:
    """Remove `directory` by renaming it first, so that a crash leaves no partial checkpoint."""
    if directory.exists():
        with tempfile.TemporaryDirectory(dir=directory.parent.parent, prefix=".hf-han-") as name:
            directory.rename(Path(name) / directory.name)
        with contextlib.suppress(OSError):  # The parent may hold other runs' checkpoints.
            directory.parent.rmdir()
