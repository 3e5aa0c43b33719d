import fcntl
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from queue import Queue

import pytest

from orchestrator.devices import lease, locks, queue
from orchestrator.devices.lease import Request, ensure_possible
from orchestrator.devices.vendor import make_vendor
from orchestrator.errors import CancelledError, NoDeviceError
from tests.devices.stand_in import custom_card, custom_vendor, leasing

TWO = custom_vendor([custom_card(0), custom_card(1)])
ONE = custom_vendor([custom_card(0)])


def indexes(held):
    return [device.index for device in held.devices]


def get(vendor, **request):
    with leasing(vendor, **request) as held:
        return indexes(held)


@pytest.fixture
def in_line():
    """Starts a request in a thread, and returns once it waits: its future, and what it says that it waits for."""
    cancel = threading.Event()

    def start(vendor, then=indexes, **request):
        said = Queue()

        def work():
            with leasing(vendor, wait_seconds=60, on_wait=said.put, cancel=cancel, **request) as held:
                return then(held)

        return pool.submit(work), said.get(timeout=30)

    with ThreadPoolExecutor(8) as pool:
        yield start
        cancel.set()


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as process:
        try:
            yield process
        finally:
            process.kill()


def another_process(body, **request):
    """A process that asks for ONE, and says `waiting` or runs the body."""
    script = (
        "import time; from tests.devices.stand_in import *\n"
        "say = lambda text: print('waiting', flush=True)\n"
        f"with leasing(custom_vendor([custom_card(0)]), on_wait=say, **{request!r}) as held:\n"
        f"    {body}; print('held', flush=True); time.sleep(100)"
    )
    return running(sys.executable, "-c", script)


def test_leases_get_different_cards_and_give_them_back():
    with leasing(TWO, holder="first") as first, leasing(TWO, holder="第二") as second:
        assert (indexes(first), indexes(second)) == ([0], [1])
        with pytest.raises(NoDeviceError, match=r"device 0: held by first \(user .*device 1: held by 第二"):
            get(TWO)
    assert get(TWO, count=2) == [0, 1]


def test_a_card_is_given_back_when_the_block_fails():
    with pytest.raises(OSError, match="boom"), leasing(ONE):
        raise OSError("boom")
    assert get(ONE) == [0]


def test_requests_that_arrive_together_all_get_a_free_card_without_a_wait():
    vendor, together = custom_vendor([custom_card(index) for index in range(6)]), threading.Barrier(6, timeout=30)

    def work(_):
        together.wait()
        with leasing(vendor) as held:
            together.wait()
            return indexes(held)[0]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(work, range(6))) == list(range(6))


def test_a_waiter_says_who_holds_the_card_and_gets_it_next(in_line):
    with leasing(ONE, holder="nightly"):
        waiter, said = in_line(ONE)
        assert said.startswith("waiting for 1 idle acme device: device 0: held by nightly")
        assert not waiter.done()
    assert waiter.result() == [0]


def test_waiters_are_served_in_order(in_line):
    order = []
    with leasing(ONE):
        waiters = [in_line(ONE, then=lambda held, place=place: order.append(place))[0] for place in range(5)]
    assert [waiter.result() for waiter in waiters] == [None] * 5
    assert order == list(range(5))


def test_a_request_for_two_holds_none_while_it_waits_and_is_not_overtaken(in_line):
    order = []
    with leasing(TWO):
        both, _ = in_line(TWO, count=2, then=lambda held: order.append("both"))
        single, said = in_line(TWO, then=lambda held: order.append("single"))
        assert "device 1: an earlier request comes first" in said
    both.result(), single.result()
    assert order == ["both", "single"]


def test_a_waiter_does_not_hold_up_those_who_want_other_cards(in_line):
    with leasing(TWO, ids=["0"]):
        in_line(TWO, ids=["acme-0"])
        assert get(TWO) == [1]


def test_a_request_that_a_stranger_blocks_leaves_the_idle_card_to_others(in_line, monkeypatch):
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0.1)
    vendor = custom_vendor([custom_card(0, memory_used_mib=900), custom_card(1)])
    both, _ = in_line(vendor, count=2)
    assert get(vendor, wait_seconds=30) == [1]
    assert not both.done()


def test_a_foreign_process_is_waited_for(host, in_line):
    vendor = host.install("nvidia", count=1)
    host.cards[0].pids = (99,)
    host.publish()
    waiter, said = in_line(vendor)
    assert said.endswith("device 0: used by process 99")
    host.cards[0].pids = ()
    host.publish()
    assert waiter.result() == [0]


def test_idleness_is_checked_again_once_the_lock_is_held(tmp_path):
    before, after = (custom_vendor([custom_card(0, memory_used_mib=used), custom_card(1)]).list for used in (0, 999))
    vendor = make_vendor("acme", {"list": f"if [ -e asked ]; then {after}; else {before}; touch asked; fi"})
    assert get(vendor, folder=tmp_path) == [1]


def test_a_tool_that_fails_for_a_while_is_waited_out(host, in_line):
    vendor = host.install("metax", count=1)
    with leasing(vendor):
        waiter, _ = in_line(vendor)
        host.publish(first="exit 9")
    with pytest.raises(TimeoutError):
        waiter.result(timeout=0.3)
    host.publish()
    assert waiter.result() == [0]


def test_the_wait_ends_with_the_reason():
    with pytest.raises(NoDeviceError, match=r"did not get 1 idle acme device within 0\.1 s: device 0: 70% util"):
        get(custom_vendor([custom_card(0, utilization_percent=70)]), wait_seconds=0.1)


def test_an_interrupt_ends_the_wait():
    cancel = threading.Event()
    with leasing(ONE), pytest.raises(CancelledError):
        get(ONE, wait_seconds=60, cancel=cancel, on_wait=lambda text: cancel.set())
    assert [path.suffix for path in Path(os.environ["SAMEBUILD_LEASE_DIR"]).iterdir()] == [".lock"]


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"count": 3}, "needs 3 acme devices, and this host has 2"),
        ({"arch": "a2"}, r"0 that fit \(device 0, 1: a1 does not suit a2\)"),
        ({"ids": ["5"]}, r"not in gpu.ids or --device \(5\)"),
    ],
)
def test_an_impossible_request_is_refused_without_waiting(request_, reason):
    vendor = custom_vendor([custom_card(index, arch="a1", utilization_percent=99) for index in range(2)])
    ensure_possible(Request(vendor, count=2, arch="a1"))
    with pytest.raises(NoDeviceError, match=reason):
        ensure_possible(Request(vendor, **request_))
    with pytest.raises(NoDeviceError, match=reason):
        get(vendor, wait_seconds=10**6, **request_)


def test_a_card_without_an_address_is_never_leased(host):
    vendor = host.install("hygon")
    host.publish(first='[ -z "$*" ] || exit 1')
    with pytest.raises(NoDeviceError, match="cannot be leased"):
        get(vendor)


@pytest.mark.parametrize(
    ("name", "env", "allowed"),
    [
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "2, 1"}, [1, 2]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "GPU-3b1c"}, [1]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "0,-1,1"}, [0]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": ""}, []),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, []),
        ("nvidia", {"NVIDIA_VISIBLE_DEVICES": "2"}, [2]),
        ("nvidia", {"NVIDIA_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "1"}, []),
        ("nvidia", {"NVIDIA_VISIBLE_DEVICES": "void"}, [0, 1, 2]),
        ("hygon", {"HIP_VISIBLE_DEVICES": "1"}, [1]),
        ("amd", {"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "0"}, [2]),
        ("metax", {"MACA_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1,2"}, [1, 2]),
    ],
)
def test_the_callers_variable_limits_the_choice(host, monkeypatch, name, env, allowed):
    vendor = host.install(name)
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    if allowed:
        assert get(vendor, count=len(allowed)) == allowed
    with pytest.raises(NoDeviceError, match="needs"):
        get(vendor, count=len(allowed) + 1)


def test_a_card_keeps_its_lock_under_another_index_or_vendor_name(host):
    vendor = host.install("nvidia", count=1)
    with leasing(vendor), pytest.raises(NoDeviceError, match="device 5: held by"):
        get(custom_vendor([custom_card(5, id=host.cards[0].uuid.lower())]))


def test_two_vendors_may_use_the_same_plain_id():
    with leasing(ONE):
        assert get(ONE.model_copy(update={"name": "other"})) == [0]


def test_a_killed_holders_card_stays_held_until_its_container_is_gone(in_line):
    with running("sleep", "100") as container:
        with another_process(f"held.occupy({container.pid})", holder="victim") as holder:
            assert holder.stdout.readline() == "held\n"
        waiter, said = in_line(ONE)
        assert f"held by process {container.pid}, left by victim" in said
        container.kill()  # not reaped: a zombie uses no card
        assert waiter.result() == [0]


def test_a_container_that_could_not_be_removed_keeps_the_card():
    with running("sleep", "100") as container:
        with leasing(ONE) as held:
            held.occupy(container.pid)
        with pytest.raises(NoDeviceError, match="left by"):
            get(ONE)
    assert get(ONE) == [0]


def leave_occupant_behind(**changes):
    """Leaves this process as the card's occupant, with some of what is noted about it changed."""
    with leasing(ONE) as held:
        held.occupy(os.getpid())
    (path,) = Path(os.environ["SAMEBUILD_LEASE_DIR"]).iterdir()
    text = path.read_text()
    for field, prefix in changes.items():
        text = text.replace(f'"{field}":"', f'"{field}":"{prefix}')
    path.write_text(text)


@pytest.mark.parametrize("field", ["started", "boot"])
def test_a_later_process_with_the_occupants_pid_does_not_hold_the_card(field):
    leave_occupant_behind(**{field: "1"})
    assert get(ONE) == [0]


def test_an_occupant_in_another_pid_namespace_is_given_time_to_die(monkeypatch):
    leave_occupant_behind(pid_namespace="other")
    monkeypatch.setattr(locks, "UNSEEN_OCCUPANT_SECONDS", 1000)
    with pytest.raises(NoDeviceError, match="left by"):
        get(ONE)
    monkeypatch.setattr(locks, "UNSEEN_OCCUPANT_SECONDS", 0.1)
    assert get(ONE, wait_seconds=30) == [0]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_stopped_waiter_is_passed_over(how, monkeypatch):
    monkeypatch.setattr(queue, "SILENT_SECONDS", 0.2 if how == signal.SIGSTOP else 1000)
    with ExitStack() as stack:
        with leasing(TWO, ids=["0"]):
            waiter = stack.enter_context(another_process("pass", wait_seconds=60))
            assert waiter.stdout.readline() == "waiting\n"
            waiter.send_signal(how)
            os.waitid(os.P_PID, waiter.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        assert get(ONE, wait_seconds=30) == [0]
        tickets = list(Path(os.environ["SAMEBUILD_LEASE_DIR"]).glob("wait-*"))
        assert len(tickets) == (how == signal.SIGSTOP)


UUID = "GPU-1b1c2d3e-0000-4000-8000-000000000000"


@pytest.mark.parametrize("name", [UUID, UUID[4:].upper(), "0000:8A:00.0", "00000000:8A:00.0", "8a:00.0"])
def test_a_card_has_one_holder_under_whichever_name(host, name):
    built_in = host.install("nvidia", count=1)
    for other in (custom_vendor([custom_card(5, id=name)]), make_vendor("nvidia", {"id": "{pci}"})):
        for first, second in ((built_in, other), (other, built_in)):
            with leasing(first, holder="first"), pytest.raises(NoDeviceError, match="held by first"):
                get(second)
        assert get(built_in) == [0]


@pytest.mark.parametrize("file", [UUID.lower(), "0000:8a:00.0", "00000000:8a:00.0", "nvidia%2F8A:00.0"])
def test_release_0_1_which_locks_one_name_is_kept_out_and_keeps_us_out(host, file):
    vendor = host.install("nvidia", count=1)
    get(vendor)
    with Path(os.environ["SAMEBUILD_LEASE_DIR"], f"{file}.lock").open() as old:
        with leasing(vendor), pytest.raises(BlockingIOError):
            fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(NoDeviceError, match="held by another run"):
            get(vendor)


def test_chips_of_one_board_are_leased_side_by_side_but_not_beside_the_whole_board(monkeypatch):
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0.05)
    chips = custom_vendor([custom_card(index, pci="0000:8a:00.0") for index in range(2)])
    board = custom_vendor([custom_card(0, id="8a:00.0")])
    with leasing(chips):
        assert get(chips) == [1]
        with pytest.raises(NoDeviceError):
            get(board)
    with leasing(board, holder="whole"), pytest.raises(NoDeviceError, match="held by whole"):
        get(chips)


def test_a_card_is_picked_by_any_spelling_of_its_address(host):
    vendor = host.install("hygon")
    assert [get(vendor, ids=[name]) for name in ("8C:00.0", "00000000:8a:00.0")] == [[1], [2]]


def test_hip_obeys_cudas_variable_unless_it_has_its_own(host, monkeypatch):
    vendor = host.install("amd")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert get(vendor) == [2]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert get(vendor) == [1]


def test_after_a_card_was_tried_in_vain_it_waits_for_leases_but_not_for_strangers(in_line, monkeypatch):
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0.05)
    avoid = frozenset({"acme-0"})
    with leasing(TWO, ids=["1"]):
        waiter, _ = in_line(TWO, avoid=avoid)
    assert waiter.result() == [1]
    with pytest.raises(NoDeviceError, match="999 MiB"):
        get(custom_vendor([custom_card(0), custom_card(1, memory_used_mib=999)]), avoid=avoid, wait_seconds=9999)
