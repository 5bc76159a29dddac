"""Measure streamfold beside a bare loop, the official SDKs and litellm. It needs the `benchmark` extra."""

import argparse
import multiprocessing
import os
import platform
import socket
import tempfile
from importlib.metadata import version
from pathlib import Path

import chart
import probes
import server
from sections import SECTIONS, Bench

PACKAGES = ("streamfold", "requests", "urllib3", "openai", "anthropic", "google-genai", "litellm", "boto3")


def print_table(title, rows):
    """As Markdown, a row as soon as it is measured. Returns the rows."""
    print(f"\n{title}\n")
    printed = []
    for row in rows:
        cells = [f"{cell:,.{int(cell < 100)}f}" if isinstance(cell, float) else cell for cell in row]
        print(f"| {' | '.join(cells)} |" + ("" if printed else "\n|" + "---|" * len(row)), flush=True)
        printed.append(row)
    return printed


def start_server(tls=None):
    """Returns its origin."""
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.get_context("fork").Process(
        target=server.serve, args=(listener, tls), daemon=True
    ).start()
    return f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"


def main(folder):
    parser = argparse.ArgumentParser(prog="python tests/benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="run these sections")
    parser.add_argument("--quick", action="store_true", help="small sizes: checks the benchmark, not speed")
    parser.add_argument("--rounds", type=int, default=5, help="fewer are quicker and noisier (default: 5)")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write the burst table as an SVG")
    arguments = parser.parse_args()

    probes.stay_on_loopback()
    bundle = folder / "bundle.pem"
    os.environ.update(no_proxy="127.0.0.1", REQUESTS_CA_BUNDLE=str(bundle), SSL_CERT_FILE=str(bundle))
    origins = start_server(), start_server(server.make_tls_context(bundle))
    rounds, shrink = (1, 20) if arguments.quick else (arguments.rounds, 1)
    bench = Bench(*origins, rounds, shrink)

    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {packages}")
    for name in arguments.only:
        title, rows = SECTIONS[name](bench)
        rows = print_table(title, rows)
        if name == "burst" and arguments.chart:
            arguments.chart.write_text(chart.draw(title, rows), "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
