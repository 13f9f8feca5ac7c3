"""`hf-han serve`."""

import gc
import logging
import sys
import warnings
from argparse import Namespace

from hf_han.cli.inputs import load_predictor
from hf_han.core.errors import use_flag_names

try:
    from hf_han.serving.app import create_app
    from hf_han.serving.server import Server, bind_socket, is_loopback
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'{error.name} is not installed. In a clone of hf_han, run: pip install ".[serve]", '
        "or in the small installation: pip install --group serve"
    ) from error

logger = logging.getLogger(__name__)

# The event loop waits this long for the GIL after each system call, while a thread builds a large response.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005


def run_command(arguments: Namespace) -> None:
    warnings.filterwarnings("ignore", ".* words are unknown to the model")  # `/predict` reports `unknown_rate`.
    with bind_socket(arguments.host, arguments.port) as server_socket:
        predictor = load_predictor(arguments.model)
        logger.info("Loading the kernels. The first start on a machine compiles them.")
        app = create_app(predictor, arguments.max_body_bytes)
        if not is_loopback(server_socket):
            logger.warning("Anyone who can reach %s can use the model: there is no authentication.", arguments.host)
        server = Server(app, server_socket, _report_ready, arguments.allowed_host or ())
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
        gc.freeze()  # A full collection would pause all requests to traverse Numba's objects.
        try:
            with use_flag_names(False):  # Errors name the parameters of a request.
                server.run()
        except KeyboardInterrupt:
            if not server.should_exit:  # After a graceful shutdown, uvicorn raises the signal again.
                raise


def _report_ready(url: str) -> None:
    print(f"Ready at {url} (API reference: {url}/docs). Ctrl-C stops it.", flush=True)
