"""`hf-han demo`."""

from argparse import Namespace

from hf_han.cli.inputs import load_predictor
from hf_han.inference.model_files import DEFAULT_MODEL, PRETRAINED_DIRECTORY, resolve_model_path
from hf_han.serving.demo import launch_demo

_DEFAULT_MODEL_DESCRIPTION = f"{DEFAULT_MODEL}, trained on IMDB, rates an English film review as positive or negative."
_DEFAULT_MODEL_EXAMPLES = (  # Model-written.
    "The first half hour is slow and the dialogue is often clumsy. Then the two sisters finally meet, and the film "
    "becomes something wonderful. Both leads are superb, and the ending moved me to tears.",
    "I wanted to like this. The costumes are lovely and the score is fine. But the plot makes no sense, and I was "
    "bored long before the end. Save your money.",
    "A silly story with cheap effects, but the cast is having fun, and so was I. Worth a look on a rainy day.",
)


def run_command(arguments: Namespace) -> None:
    predictor, examples, description = load_predictor(arguments.model), arguments.example or (), ""
    # A directory of that name takes precedence over the bundled model.
    if arguments.model in (None, DEFAULT_MODEL) and resolve_model_path(DEFAULT_MODEL).parent == PRETRAINED_DIRECTORY:
        examples, description = examples or _DEFAULT_MODEL_EXAMPLES, _DEFAULT_MODEL_DESCRIPTION
    demo = launch_demo(predictor, arguments.port, examples, description)
    print(f"The demo is at {demo.local_url} (Ctrl-C stops it)", flush=True)
    demo.block_thread()
