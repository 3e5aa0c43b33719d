import pytest

from orchestrator.workflows.ci.rest import RestApi
from orchestrator.workflows.ci.watching import watch
from tests.ci.stand_in_api import REPOSITORY, TOKEN

OWN = [{"id": 0, "name": "watch", "status": "in_progress", "labels": ["ubuntu-latest"]}]


def jobs(**statuses):
    """A name's first letter is its runner's label."""
    return OWN + [
        {"id": name, "name": f"{name} / run", "status": status, "labels": ["self-hosted", name[0]]}
        for name, status in statuses.items()
    ]


@pytest.mark.parametrize(
    ("moments", "elsewhere", "cancelled"),
    [
        ([jobs(), jobs(a="completed"), jobs(a="completed", b="in_progress")], [], False),
        ([jobs(a="queued", b="completed")], [], True),
        ([jobs(a="queued", b="in_progress")] * 30 + [jobs(a="in_progress", b="in_progress")], [], False),
        ([jobs(a="queued", b="in_progress")] * 30 + [jobs(a="queued", b="completed")], jobs(b="in_progress"), True),
        ([jobs(a="queued", b="completed")] * 30 + [jobs(a="completed", b="completed")], jobs(a2="in_progress"), False),
    ],
    ids=["all start", "dead", "others still at work", "dead once the others end", "busy with another run"],
)
def test_a_run_is_cancelled_only_when_all_that_is_left_waits_for_a_dead_runner(api, moments, elsewhere, cancelled):
    api.jobs = {1: moments, 2: [elsewhere]}
    warnings = []

    client = RestApi(f"{api.url}/repos/{REPOSITORY}", TOKEN)
    watch(client, "1", job_count=2, patience_seconds=0.02, warn=warnings.append)

    assert (api.cancelled, len(moments)) == ([1] * cancelled, 1)
    assert ["self-hosted, a took a / run" in text for text in warnings] == [True] * cancelled
