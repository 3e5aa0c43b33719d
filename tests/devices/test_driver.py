import shutil

import pytest

from orchestrator.devices import driver
from orchestrator.devices.exposure import conceal, driver_digest, without_devices
from orchestrator.devices.vendor import make_vendor
from orchestrator.engines.seam import Traits


def test_a_step_without_a_lease_gets_the_driver_and_no_node(host):
    exposure = without_devices(host.install("hygon"), lambda: Traits("docker", ""))
    assert [(mount.target, mount.read_only) for mount in exposure.mounts] == [("/opt/hyhal", True)]
    assert not exposure.nodes


def test_a_remote_daemon_is_not_given_this_hosts_paths(host):
    assert not without_devices(host.install("hygon"), lambda: Traits("docker", "", local=False)).mounts


@pytest.mark.parametrize("name", ["cpu", "hygon"])
def test_without_a_driver_the_engine_is_not_asked_and_the_digest_is_empty(host, name):
    vendor = make_vendor(name)
    assert without_devices(vendor, pytest.fail) == conceal(vendor)
    assert driver_digest(vendor) == ""


def test_the_digest_follows_content_and_not_the_host(host, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "_SETTLED_SECONDS", -1)
    vendor = host.install("hygon")
    host.write("opt/hyhal/lib/liba.so", "one")
    first = driver_digest(vendor)
    with monkeypatch.context() as patch:
        patch.setattr(driver, "_hash", pytest.fail)
        assert driver_digest(vendor) == first
    with monkeypatch.context() as patch:
        patch.setenv("SAMEBUILD_DEVICE_ROOT", str(shutil.copytree(host.root, tmp_path / "other", symlinks=True)))
        assert driver_digest(vendor) == first
    digests = {first}
    host.write("opt/hyhal/lib/liba.so", "two")
    digests.add(driver_digest(vendor))
    (host.root / "opt/hyhal/lib/libb.so").symlink_to("liba.so")
    digests.add(driver_digest(vendor))
    (host.root / "opt/hyhal/lib/liba.so").rename(host.root / "opt/hyhal/liba.so")
    assert len(digests | {driver_digest(vendor)}) == 4
