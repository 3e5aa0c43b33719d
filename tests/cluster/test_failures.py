"""Bad days. Every step here holds on, in a process that can be counted, until the test lets it go."""

import json
import signal

import pytest

from orchestrator.results.runs import find_run
from tests.cluster.labs import Activities, Holder, Lab, hosts, processes_with
from tests.devices.stand_in import custom_card
from tests.support.waiting import wait_until

ON_A_CARD = {"vendor": "acme", "gpu": {"wait": 100}, "build": "head -c 9 /dev/urandom | od >out", "artifacts": "out"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_client_stops_the_container_and_frees_the_card(lab, project, write_matrix, how):
    alpha = lab.workers["alpha"]
    holder = Holder(alpha)
    write_matrix({"held": ON_A_CARD | holder.keys("test")})
    client = project.start("run", "--json", "--cluster", lab.folder)
    holder.await_start()
    client.send_signal(how)
    stdout, stderr = client.communicate()
    if how == signal.SIGINT:
        (entry,) = (record := json.loads(stdout))["entries"]
        assert (client.returncode, entry["status"], processes_with(holder.mark)) == (130, "cancelled", 0), stderr
        assert (project.path / "reports" / record["id"] / "entries/held/test.log").read_text() == "holding\n"
    holder.await_end()
    with alpha.holding(custom_card(0)):
        wait_until(lambda: len(list(alpha.folder.glob("cache/*/scratch/*"))) == 1, what="only Dask's own folder")


def test_only_the_shard_of_a_lost_host_runs_again(lab, write_matrix):
    """The build's own host goes too, once another has its state."""
    alpha, beta, builder = (lab.workers[name] for name in ("alpha", "beta", "builder"))
    holder = Holder(alpha, beta)
    entry = ON_A_CARD | holder.keys("test") | {"test": {"all": {"run": holder.script, "shards": 2}}}
    with lab.running(write_matrix({"split": entry})) as running:
        holder.await_start(2)
        builder.kill()
        alpha.kill()
        holder.let_go(beta)
        (entry,) = running.result().run.entries
    assert (entry.status, hosts(entry)) == ("passed", ["builder", "beta", "beta"]), entry.reason
    assert (holder.starts(), entry.notes) == ({"alpha": 1, "beta": 2}, ["tried again: lost the host alpha"])
    holder.await_end()


def test_a_build_that_is_lost_before_its_test_is_made_anew_and_the_record_has_the_tested_one(lab, write_matrix):
    activities, beta = Activities(), lab.workers["beta"]
    holder = Holder(beta)
    entry = ON_A_CARD | {"volumes": holder.keys("test")["volumes"], "test": "cat out"}
    with lab.running(write_matrix({"orphan": entry}), activities) as running:
        with beta.holding(custom_card(0)):
            activities.await_all("held by a local run")
            lab.workers["builder"].kill()
        stored = running.result()
    (entry,) = stored.run.entries
    assert (entry.status, entry.notes) == ("passed", ["tried again: lost the host builder"]), entry.reason
    assert hosts(entry)[0] != "builder"
    assert stored.path(entry.artifacts[0].file).read_text() == stored.path(f"{entry.folder}/test.log").read_text()


def test_without_another_host_the_entry_is_an_error_that_keeps_its_build(lab, write_matrix):
    holder = Holder(alpha := lab.workers["alpha"])
    with lab.running(write_matrix({name: ON_A_CARD | holder.keys("test") for name in "ab"})) as running:
        holder.await_start()  # the other finds no card
        alpha.kill()
        stored = running.result()
    for entry in stored.run.entries:
        assert (entry.status, entry.reason) == ("error", "lost the host alpha; no other host can serve it")
        assert stored.path(entry.artifacts[0].file).exists()
    holder.await_end()


def test_an_entry_gets_two_hosts_and_no_more(lab, write_matrix):
    """The workers are stopped in good order, which Dask would not count."""
    holder, stopped = Holder(*lab.workers.values()), []
    with lab.running(write_matrix({"doomed": holder.keys()})) as running:
        for times in (1, 2):
            holder.await_start(times)
            stopped += holder.starts().keys() - set(stopped)
            lab.workers[stopped[-1]].process.terminate()
            assert lab.workers[stopped[-1]].process.wait() == 0
        (entry,) = running.result().run.entries
    assert (entry.status, entry.reason) == ("error", "lost the host {}; then lost the host {}".format(*stopped))
    assert (holder.starts(), processes_with(holder.mark)) == (dict.fromkeys(stopped, 1), 0)


def test_losing_the_scheduler_leaves_a_partial_report_and_the_workers_come_back(lab, project, write_matrix, run):
    holder, reports = Holder(*lab.workers.values()), project.path / "reports"
    write_matrix({"quick": {"test": "true"}, "slow": holder.keys()})
    client = project.start("run", "--verbose", "--cluster", lab.folder)
    assert "[slow] | holding\n" in iter(client.stderr.readline, "")
    wait_until(lambda: find_run(reports, "latest").entry("quick").status == "passed")
    lab.scheduler.kill()
    assert "Traceback" not in client.communicate()[1]
    stored = find_run(reports, "latest")
    assert stored.path("entries/slow/streamed.log").read_text() == "holding\n"
    assert [(each.status, each.reason) for each in stored.run.entries] == [
        ("passed", None),
        ("error", f"lost the scheduler at {lab.address}"),
    ]
    assert (client.returncode, stored.run.finished) == (3, True)
    assert "lost the scheduler" in (stored.folder / "index.html").read_text()
    holder.await_end()
    for worker in lab.workers.values():
        worker.await_log("lost the scheduler")
    lab.ready()
    assert run({"again": {"test": "true"}}).run.exit_code == 0


def test_a_suspended_client_blocks_no_other_and_goes_on_afterwards(lab, project, write_matrix, run):
    holder = Holder(lab.workers["builder"])
    write_matrix({f"e{n}": holder.keys() | {"env": {"N": n}} for n in range(3)})
    client = project.start("run", "--reports", "suspended", "--cluster", lab.folder)
    holder.await_start(2)
    client.send_signal(signal.SIGSTOP)
    holder.let_go()
    (entry,) = run({"other": {"build": "true"}}).run.entries
    assert (entry.status, entry.host, holder.starts()) == ("built", "builder", {"builder": 2})
    client.send_signal(signal.SIGCONT)
    assert (client.communicate() and client.returncode, holder.starts()) == (0, {"builder": 3})


def test_a_host_that_hangs_is_lost_and_stops_its_step_when_it_wakes(tmp_path, write_matrix):
    with Lab(tmp_path / "lab", lost_after=4) as lab:
        holder = Holder(worker := lab.add_worker("sleepy"))
        with lab.ready().running(write_matrix({"held": holder.keys()})) as running:
            holder.await_start()
            worker.process.send_signal(signal.SIGSTOP)
            (entry,) = running.result().run.entries
        assert (entry.status, entry.reason) == ("error", "lost the host sleepy; no other host can serve it")
        worker.process.send_signal(signal.SIGCONT)
        holder.await_end()
        worker.await_log("joined", 2)
