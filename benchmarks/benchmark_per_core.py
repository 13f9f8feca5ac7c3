"""`HANPredictor` beside fastText and model2vec, each on one thread, on texts that it has not seen."""

import json
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from benchmark_peers import Job, build_fasttext_job, build_model2vec_job

from hf_han import HANPredictor

_ROUND_COUNT, _WARM_UP_COUNT = 7, 1000
_MAX_CHARACTERS_PER_ROUND = 5_000_000


def _call_per_text(job: Job) -> Job:
    return lambda texts: [job([text]) for text in texts]


def _time_jobs(jobs: dict[str, Job], train_texts: list[str], texts: list[str]) -> dict[str, list[float]]:
    """Return each job's documents per CPU second in each round. The jobs alternate, and each round has new texts."""
    warnings.filterwarnings("ignore", ".* of these words are unknown")
    for job in jobs.values():
        job(train_texts[:_WARM_UP_COUNT])
    max_count = _MAX_CHARACTERS_PER_ROUND * len(texts) // sum(map(len, texts))
    count, rates = max(1, min(len(texts) // _ROUND_COUNT, max_count)), {name: list[float]() for name in jobs}
    for start in range(0, min(len(texts), _ROUND_COUNT * count), count):
        for name, job in jobs.items():
            start_time = time.process_time()
            job(texts[start : start + count])
            rates[name].append(round(count / (time.process_time() - start_time)))
    return rates


def _summarize_rates(rates: dict[str, list[float]], peers: dict[str, list[str]]) -> dict[str, Any]:
    """A ratio is the median of the rounds' ratios, so that a change in the machine's load cancels out."""
    return {
        name: {"documents_per_second": statistics.median(values), "rounds": values}
        | {
            f"ratio_to_{peer}": round(statistics.median(a / b for a, b in zip(values, rates[peer], strict=True)), 2)
            for peer in peers.get(name, ())
        }
        for name, values in rates.items()
    }


def measure_per_core(model: str, train_texts: list[str], texts: list[str], has_model2vec: bool) -> dict[str, Any]:
    """Time all the texts of a round in one call, and one text a call, in CPU time."""
    bulk, single = (HANPredictor.from_pretrained(model, thread_count=1).warm_up() for _ in range(2))
    jobs: dict[str, Job] = {"fasttext": build_fasttext_job(train_texts, bulk.spec.label_count)}
    if has_model2vec:
        jobs["model2vec"] = build_model2vec_job()
    peers = {"han": [*jobs], "han_single": ["fasttext_single"]}
    jobs |= {
        "han": bulk.predict_proba,
        "fasttext_single": _call_per_text(jobs["fasttext"]),
        "han_single": _call_per_text(single.predict_proba),
    }
    sizes = {name: size for name, size in vars(bulk.spec).items() if name.endswith("_size")}
    token_count = len(single.encoder.encode_texts(texts[:_WARM_UP_COUNT]).ids) / len(texts[:_WARM_UP_COUNT])
    rates = _time_jobs(jobs, train_texts, texts)
    return {"sizes": sizes, "tokens_per_document": round(token_count, 1)} | _summarize_rates(rates, peers)


def measure_threads(model: str, texts: list[str]) -> dict[str, Any]:
    """Time two threads against one, by the wall clock. `control_ratio` is the same for work that scales perfectly."""
    command = sys.executable, Path(__file__).with_name("time_threads.py"), model
    rates = json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True))
    results = _summarize_rates(rates, {"two_threads": ["one_thread"], "control_two_threads": ["control_one_thread"]})
    control_ratio = results["control_two_threads"]["ratio_to_control_one_thread"]
    return {name: results[name] for name in ("one_thread", "two_threads")} | {"control_ratio": control_ratio}
