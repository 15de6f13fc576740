"""The `nazelo-trust` command."""

import os
import sys

from nazelo_trust._cli.quick import read_run


def main() -> None:
    # A closed stream's number would go to the next file opened, and the workload would then write to the chain.
    while (placeholder := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(placeholder)
    if sys.platform == "linux" and (parsed := read_run(sys.argv[1:])):
        import gc

        # Loading makes many objects and frees none, so a collection meanwhile finds nothing.
        gc.disable()
        from nazelo_trust._cli.run import run_and_report

        gc.freeze()
        gc.enable()
        # All is sealed and closed by then; taking the interpreter apart would only add tens of milliseconds.
        os._exit(run_and_report(*parsed))
    from nazelo_trust._cli.app import main as full_main

    full_main()
