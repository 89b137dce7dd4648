"""A client on the workstation that asks a lab address for a page all the time."""

import itertools
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

from support.lab.workstation import eventually


def page(address, path, host=None, timeout=0.3):
    """None if it does not answer."""
    try:
        with closing(HTTPConnection(address, timeout=timeout)) as connection:
            connection.request("GET", path, headers={"Host": host} if host else {})
            answer = connection.getresponse()
            return answer.read().decode().strip() if answer.status == 200 else None
    except (OSError, HTTPException):
        return None


@contextmanager
def visiting(address, path, what):
    """Fails unless it answers at the start and at the end. The longest gap is a figure, and is printed."""
    times, stop = [], threading.Event()

    def visit():
        while not stop.wait(0.05):
            if page(address, path):
                times.append(time.monotonic())

    def await_answers():
        count = len(times)
        eventually(lambda: len(times) > count + 20, f"{address} answers", 120)

    thread = threading.Thread(target=visit)
    thread.start()
    try:
        await_answers()
        yield
        await_answers()
    finally:
        stop.set()
        thread.join()
    gaps = sorted((after - before for before, after in itertools.pairwise(times)), reverse=True)
    print(f"\n{what}: {len(times)} answers, the longest gaps {', '.join(f'{gap:.1f}' for gap in gaps[:4])} s")
