import pandas as pd
import pytest

from hf_han.cli import main


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch, fitted_classifier, make_documents):
    """`run_cli(command_line, *texts, status=0)`: run in a working directory that holds `model` and `data.csv`."""
    monkeypatch.chdir(tmp_path)
    fitted_classifier.save_pretrained("model")
    texts, labels = make_documents()
    ids = [f"{index:03}" for index in range(len(texts))]
    pd.DataFrame({"id": ids, "text": texts, "label": labels}).to_csv("data.csv", index=False)

    def run_command(command_line, *texts, status=0):
        actual_status = main([*command_line.split(), *texts])
        output = capsys.readouterr()
        assert actual_status == status, output.err
        return output

    return run_command
