"""What each process of a pool does first."""

import multiprocessing
import os
import signal
import threading

from hotswap.tuning import tune


def start_worker() -> None:
    """The parent handles Ctrl-C, and a worker must not outlive a parent that is killed."""
    tune()
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
