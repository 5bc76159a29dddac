"""Measure streamfold beside a bare loop, the official SDKs and litellm. It needs the `benchmark` extra."""

import argparse
import multiprocessing
import os
import platform
import socket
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


def main():
    parser = argparse.ArgumentParser(prog="python tests/benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="run these sections")
    parser.add_argument("--quick", action="store_true", help="small sizes: checks the benchmark, not speed")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write the burst table as an SVG")
    arguments = parser.parse_args()

    probes.stay_on_loopback()
    os.environ["no_proxy"] = "127.0.0.1"
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.get_context("fork").Process(target=server.serve, args=(listener,), daemon=True).start()
    port = listener.getsockname()[1]
    bench = Bench(port, rounds=1, shrink=20) if arguments.quick else Bench(port, rounds=5, shrink=1)

    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {packages}")
    for name in arguments.only:
        title, rows = SECTIONS[name](bench)
        rows = print_table(title, rows)
        if name == "burst" and arguments.chart:
            arguments.chart.write_text(chart.draw(title, rows), "utf-8")


if __name__ == "__main__":
    main()
