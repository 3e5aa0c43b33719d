import random
import threading

import pytest

from orchestrator.execute.capacity import Capacity

GIB = 1 << 30


def test_entries_never_exceed_the_cores_or_the_memory_and_all_get_their_turn():
    dice = random.Random(7)
    capacity, cancel, lock = Capacity(cores=8, memory_bytes=16 * GIB), threading.Event(), threading.Lock()
    claims = [
        capacity.claim(cpus=dice.choice([None, 2, 5, 12]), memory_bytes=dice.choice([None, 6 * GIB])) for _ in range(60)
    ]
    inside, crowds = [], []

    def work(claim):
        claim.enter(cancel)
        with lock:
            inside.append(claim)
            crowds.append(list(inside))
        cancel.wait(0.005)
        with lock:
            inside.remove(claim)
        claim.finish()

    threads = [threading.Thread(target=work, args=[claim]) for claim in claims]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    shared = [crowd for crowd in crowds if len(crowd) > 1]
    assert len(crowds) == 60 and shared
    assert all(sum(claim.cpus or 1 for claim in crowd) <= 8 for crowd in shared)
    assert all(sum(claim.memory_bytes or 0 for claim in crowd) <= 16 * GIB for crowd in shared)


@pytest.mark.parametrize(("memory_gib", "jobs"), [(8, 2), (64, 4), (128, 8), (1024, 16)])
def test_a_build_can_take_up_idle_cores_as_far_as_its_memory_goes(memory_gib, jobs):
    capacity = Capacity(cores=16, memory_bytes=memory_gib * GIB)
    claims = [capacity.claim(cpus=cpus, memory_bytes=None) for cpus in (None, None, None, 3)]
    assert [claims[0].jobs(building=True), claims[3].jobs(building=True)] == [jobs, 3]


def test_cores_are_shared_among_the_entries_that_are_left():
    capacity = Capacity(cores=16, memory_bytes=64 * GIB)
    claims = [capacity.claim(cpus=None, memory_bytes=None) for _ in range(4)]
    assert claims[0].jobs() == 4
    for claim in claims[1:]:
        claim.finish()
    assert claims[0].jobs() == 16
    assert Capacity(cores=16, memory_bytes=3 * GIB).claim(cpus=None, memory_bytes=None).jobs() == 3
