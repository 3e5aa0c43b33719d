import io
import tarfile

import pytest

from tests.devices.count_library import build_count_libraries
from tests.devices.stand_in import StandInHost, gpu_entry
from tests.needs import need


@pytest.fixture
def host(tmp_path, monkeypatch, isolated):
    return StandInHost(tmp_path / "host 主机", monkeypatch)


@pytest.fixture(scope="session")
def count_libraries(tmp_path_factory):
    need("gcc")
    return build_count_libraries(tmp_path_factory.mktemp("libraries"))


@pytest.fixture(scope="session")
def sdk_image(docker_daemon, count_libraries):
    """One image with every vendor's runtime."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for top in (count_libraries / "image").iterdir():
            tar.add(top, top.name)
    container = docker_daemon.client.containers.create(docker_daemon.image, "true")
    try:
        container.put_archive("/", archive.getvalue())
        return container.commit(changes="ENV NVIDIA_VISIBLE_DEVICES=all").id
    finally:
        container.remove()


@pytest.fixture
def install(host, count_libraries):
    """Gives the host a vendor's cards, of which only the last is idle."""

    def install(name, count=3):
        vendor = host.install(name, count, count_libraries)
        for card in host.cards[:-1]:
            card.used_mib = 60000
        host.publish()
        return vendor

    return install


@pytest.fixture
def entry(project, install, docker, sdk_image):
    """Writes a matrix with one entry, and installs its vendor."""

    def entry(name, count=3, **changes):
        project.matrix({"entries": [gpu_entry(name, sdk_image) | changes]})
        return install(name, count)

    return entry
