"""Sixteen threads in each of four processes, while their workers are killed at random."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import hotswap
from support import build

THREADS, PROCESSES, OBJECTS, KILLS = 16, 4, 24, 16


def test_killed_workers_give_only_correct_bytes_or_a_clear_error(core):
    sources = (
        f"ds_load_2addr_b32 v[0:1], v2 offset1:{n + 1}\ns_wait_dscnt 0\ns_endpgm" for n in range(OBJECTS)
    )
    paths = [core.file(build(source), f"{number}.co") for number, source in enumerate(sources)]
    expected = {path: (0, hotswap.rewrite(path.read_bytes()).data, "") for path in paths}
    died = 3, b"", f"the rewriter's process, run by {core.python}, died"
    # Room for a third of the objects keeps the workers writing and pruning while others read.
    limit = str(len(expected[paths[0]][1]) * OBJECTS // 3)
    hosts, killed = [core.start(THREADS, HOTSWAP_CACHE_LIMIT=limit) for _ in range(PROCESSES)], set()

    def drive(number):
        chance, statuses = random.Random(number), set()
        while len(killed) < KILLS or 0 not in statuses:
            hosts[number].send(path := chance.choice(paths))
            for loaded in (hosts[number].receive() for _ in range(THREADS)):
                assert loaded in (expected[path], died)
                statuses.add(loaded.status)
        return statuses

    with ThreadPoolExecutor(PROCESSES) as pool:
        drivers, chance = [pool.submit(drive, number) for number in range(PROCESSES)], random.Random(0)
        while len(killed) < KILLS and not any(driver.done() for driver in drivers):
            # The first is killed as it starts, which is sure to fail a load.
            time.sleep(chance.uniform(0, 0.4) if killed else 0.001)
            if living := core.living_workers():
                with suppress(ProcessLookupError):
                    os.kill(victim := chance.choice(living), signal.SIGKILL)
                    killed.add(victim)
        killed.update(range(-KILLS, 0))  # stops the others if one has failed
        assert set().union(*(driver.result() for driver in drivers)) == {0, 3}
    for host in hosts:
        host.finish()
    assert core.living_workers() == []
