"""A real ipykernel, driven the way that a front end does."""

from contextlib import contextmanager

import nbformat
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from support import PATIENCE


@contextmanager
def running_kernel():
    # On a busy machine a queued cell can reach the kernel a moment after the cell before it has failed.
    grace = "--Kernel.stop_on_error_timeout=0.5"
    manager, client = start_new_kernel(startup_timeout=90, extra_arguments=[grace])

    def run_cell(code, interrupt_at=None, queued=None):
        """The cell's output messages. `queued` waits behind it, and at `interrupt_at` Stop is pressed."""
        outputs = []

        def note(message):
            nonlocal interrupt_at, queued
            if queued and message["msg_type"] == "execute_input":
                client.execute(queued)
                queued = None
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append({"kind": message["msg_type"], **message["content"]})
            if interrupt_at and interrupt_at in message["content"].get("data", {}).get("text/plain", ""):
                interrupt_at = None
                manager.interrupt_kernel()

        # The kernel drops the cells that come soon after a failed one.
        while (
            client.execute_interactive(code, output_hook=note, timeout=3 * PATIENCE)["content"]["status"]
            == "aborted"
        ):
            pass
        return outputs

    try:
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def executed(notebook):
    """The notebook as it would be saved after a run. A list of cells' sources will do."""
    if isinstance(notebook, list):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, notebook)))
    return NotebookClient(notebook, timeout=90, startup_timeout=90).execute()
