"""`hf-han serve` as a process on loopback, in which the heavy libraries cannot be imported."""

import contextlib
import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from huggingface_hub import InferenceClient, constants
from huggingface_hub.errors import HfHubHTTPError

from hf_han import HANPredictor
from hf_han.cli import main
from hf_han.serving.scheduler import MAX_THREAD_TEXT_LENGTH

TEXT = "A wonderful film, said Zebulon. I loved it!"
LONG_TEXT = f"<p>{TEXT}</p>" * (MAX_THREAD_TEXT_LENGTH // len(TEXT))
MAX_BODY_BYTES = 1_000_000
LAUNCH_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "sklearn", "scipy", "pyarrow"]))
from hf_han.cli import main
sys.exit(main())
"""


def wait_until(predicate, timeout=60):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"{predicate} stayed false for {timeout} seconds."
        time.sleep(0.02)


def open_connection(server):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=120))


def read_response(connection):
    response = connection.getresponse()
    return response.status, response.read().decode()


def post_json(server, path, body, **headers):
    with open_connection(server) as connection:
        connection.request("POST", path, json.dumps(body), headers)
        return read_response(connection)


def send_headers(connection, content_length):
    connection.putrequest("POST", "/")
    connection.putheader("Content-Length", content_length)
    connection.endheaders()


def list_workers(server):
    return [child for child in server.process.children() if "spawn_main" in "".join(child.cmdline())]


def is_listening(server):
    return any(connection.status == psutil.CONN_LISTEN for connection in server.process.net_connections())


def check_hub_client(server, expected_scores):
    client = InferenceClient(server.url, token="unused")
    results = client.text_classification(TEXT)
    assert [result.label for result in results] == ["positive", "negative"]
    assert [result.score for result in results] == pytest.approx(expected_scores[::-1], abs=1e-4)
    assert client.text_classification(TEXT, top_k=1) == results[:1]
    with pytest.raises(HfHubHTTPError, match=r"parameters\.top_k"):
        client.text_classification(TEXT, top_k=0)


def check_refusals(server):
    with open_connection(server) as connection:
        send_headers(connection, MAX_BODY_BYTES + 1)  # The response arrives although no byte of the body is sent.
        status, message = read_response(connection)
    assert (status, f"{MAX_BODY_BYTES:,} bytes" in message) == (413, True)
    with open_connection(server) as connection:
        send_headers(connection, 100)  # This client disconnects in the middle of its request.
    assert post_json(server, "/", {"inputs": TEXT}, Host="other.example") == (400, "Invalid host header")
    assert post_json(server, "/", {"inputs": TEXT}, Host="proxy.example")[0] == 200
    assert post_json(server, "/explain?text=Zebulon", {"inputs": TEXT, "parameters": {"label": "Zebulon"}})[0] == 422


def check_long_texts(server, expected_scores):
    """A suspended worker stands for a text of any length."""
    with ThreadPoolExecutor(1) as executor:
        response = executor.submit(post_json, server, "/predict", {"inputs": LONG_TEXT})
        wait_until(lambda: list_workers(server))
        [worker] = list_workers(server)
        worker.suspend()
        for inputs in TEXT, [TEXT] * 1000:
            assert post_json(server, "/", {"inputs": inputs})[0] == 200
        assert not response.done()
        worker.resume()
        [record] = json.loads(response.result()[1])
        np.testing.assert_allclose(list(record["scores"].values()), expected_scores, atol=1e-4)
    worker.kill()
    assert post_json(server, "/", {"inputs": LONG_TEXT})[0] == 503
    status, message = post_json(server, "/explain", {"inputs": LONG_TEXT, "parameters": {"label": "neutral"}})
    assert (status, "'neutral' is not one of" in message) == (422, True)


def check_graceful_shutdown(server):
    [worker], body = list_workers(server), json.dumps({"inputs": LONG_TEXT}).encode()
    with open_connection(server) as connection:
        send_headers(connection, len(body))
        assert post_json(server, "/", {"inputs": TEXT})[0] == 200  # By now the server has read those headers.
        for process in worker, server.process:  # As a service manager does.
            process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(server))
        connection.send(body)
        assert read_response(connection)[0] == 200
    assert server.process.wait(60) == 0
    assert not worker.is_running()


def test_server_life_cycle(monkeypatch):
    """One test, because each start of the process takes seconds."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)  # It blocks loopback too.
    flags = ["--port", "0", "--max-body-bytes", str(MAX_BODY_BYTES), "--allowed-host", "proxy.example"]
    scores, long_text_scores = HANPredictor.from_pretrained().predict_proba([TEXT, LONG_TEXT])
    command = [sys.executable, "-c", LAUNCH_SCRIPT, "serve", *flags]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            start_up_log = ""
            while not (match := re.search(r"Ready at (http://127\.0\.0\.1:(\d+))", start_up_log)):
                line = process.stdout.readline()
                assert line, start_up_log
                start_up_log += line
            server = SimpleNamespace(process=process, url=match[1], port=int(match[2]))
            assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
            check_hub_client(server, scores)
            check_refusals(server)
            check_long_texts(server, long_text_scores)
            check_graceful_shutdown(server)
            assert process.stdout.read().splitlines() == [
                "error: The worker process for long texts died. The next long text starts another."
            ]
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for running_process in (*process.children(), process):
                    running_process.kill()


def test_occupied_port_is_refused(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert main(["serve", "--port", str(port)]) == 1
    assert f"Cannot listen on host '127.0.0.1', port {port}: Address already in use" in capsys.readouterr().err
