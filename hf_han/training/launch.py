"""Make `accelerate launch` use a CPU's cores as it uses GPUs.

By default it gives each process one thread, and without `--multi_gpu` it ignores `--num_processes`. Only the parent
process's command line shows which of these the user specified.
"""

import contextlib
import os
import sys
from pathlib import Path


def configure_launch() -> None:
    """Call this before torch starts a thread. It may `exec` a launcher with corrected flags, and then never returns."""
    if "ACCELERATE_MIXED_PRECISION" not in os.environ:
        return
    import psutil

    launcher = psutil.Process().parent()
    command = launcher.cmdline() if launcher else []
    if "launch" not in command or Path(command[command.index("launch") - 1]).stem != "accelerate":
        return
    import torch
    from accelerate.commands.launch import launch_command_parser

    flags_start = command.index("launch") + 1
    requested = launch_command_parser().parse_args(command[flags_start:])
    requested_threads = requested.num_cpu_threads_per_process or launcher.environ().get("OMP_NUM_THREADS")
    if (requested.num_processes or 1) > 1 and "WORLD_SIZE" not in os.environ:
        flags = command[flags_start : len(command) - len(requested.training_script_args) - 1]
        os.environ.clear()
        os.environ.update(launcher.environ())
        corrected_command = [*command[:flags_start], "--multi_gpu", *(flag for flag in flags if flag != "--cpu")]
        sys.stdout.flush()
        os.execv(
            sys.executable,
            [sys.executable, *corrected_command[1:], requested.training_script, *requested.training_script_args],
        )
    if not requested_threads:
        core_count = min(
            psutil.cpu_count(logical=False) or 1, len(getattr(launcher, "cpu_affinity", lambda: range(1024))())
        )
        torch.set_num_threads(max(core_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1))
    if sys.platform == "linux" and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not torch.cuda.is_available():
        # With all cores busy, Gloo's threads preempt each other and spin. SCHED_BATCH disables wakeup preemption.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
