"""Work out what a container must be given to see the leased cards and no others, without privileges."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml

from orchestrator.devices.device import Device
from orchestrator.devices.driver import SYSTEM_LIBRARIES, find_driver
from orchestrator.devices.driver import driver_digest as driver_digest
from orchestrator.devices.host import group_name, host_path, read_file
from orchestrator.devices.nodes import nodes_of, own_nodes
from orchestrator.devices.vendor import Toolkit, Vendor, built_in_settings, fill, vendor_names
from orchestrator.engines.seam import Exposure, Mount, Node, Traits
from orchestrator.errors import DeviceError

DRIVER_LIBRARIES = "/run/samebuild-driver"
"""Where a container finds the host driver's libraries."""

_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


def conceal(vendor: Vendor) -> Exposure:
    """For a container without a lease.

    Where a vendor's runtime is the engine's default, it hands cards to any image whose variables ask for them, and
    that image can be any entry's.
    """
    env = {**_no_cards_from_runtimes(), **dict.fromkeys(vendor.toolkit.env, vendor.toolkit.none)}
    return Exposure(env=env | dict.fromkeys(vendor.visible_env if vendor.list else (), ""))


def without_devices(vendor: Vendor, traits: Callable[[], Traits]) -> Exposure:
    """For a step without a lease: the driver's files, where the host has them, and no nodes.

    `traits` is called only if there are such files, since it may have to ask a daemon.
    """
    concealed, driver = conceal(vendor), find_driver(vendor)
    if not driver or not traits().local:
        return concealed
    mounts = [Mount(str(source), target) for target, source in driver.mounts.items()]
    if traits().name == "embedded":
        # It sees the host's files where they are, and its loader knows the system's folders.
        mounts = [mount for mount in mounts if Path(mount.source) != Path(mount.target).resolve()]
        folder = str(driver.library_folder or "")
        library_path = (folder,) if folder and folder not in SYSTEM_LIBRARIES else ()
    else:
        mounts += [Mount(str(source), f"{DRIVER_LIBRARIES}/{name}") for name, source in driver.libraries.items()]
        library_path = (DRIVER_LIBRARIES,) if driver.libraries else ()
    return replace(concealed, mounts=tuple(mounts), library_path=library_path)


@cache
def _no_cards_from_runtimes() -> dict[str, str]:
    toolkits = [built_in_settings(name).get("toolkit", {}) for name in vendor_names()]
    default = Toolkit.model_fields["none"].default
    return {variable: toolkit.get("none", default) for toolkit in toolkits for variable in toolkit.get("env", ())}


def expose(vendor: Vendor, devices: Sequence[Device], traits: Traits) -> Exposure:
    """By the first of the vendor's methods that this host has. Raises DeviceError with why each cannot be used."""
    # A `list` that names nodes is the user's word on what to pass.
    methods: list[str] = ["nodes"] if all(device.nodes for device in devices) else [*vendor.methods]
    if vendor.list and not any(device.nodes for device in devices):
        methods.append("variable")
    obstacles = []
    for method in methods:
        try:
            exposure = _METHODS[method](vendor, devices, traits)
        except DeviceError as error:
            obstacles.append(f"{method}: {error}")
            continue
        # Once the others are out of sight, programs count the cards from 0.
        renumbered = dict.fromkeys(vendor.visible_env if vendor.list else (), ",".join(map(str, range(len(devices)))))
        base = without_devices(vendor, lambda: traits)
        env = {**base.env, **renumbered, **exposure.env}
        return replace(exposure, method=method, env=env, mounts=base.mounts, library_path=base.library_path)
    raise DeviceError(f"cannot give a container only the leased {vendor.name} devices ({'; '.join(obstacles)})")


def _by_nodes(vendor: Vendor, devices: Sequence[Device], traits: Traits) -> Exposure:
    return _with_nodes([path for device in devices for path in nodes_of(vendor, device)], traits)


def _by_variable(vendor: Vendor, devices: Sequence[Device], traits: Traits) -> Exposure:
    """It binds only programs that obey the variable, so it is the last resort, and only for a user's own `list`."""
    if not vendor.visible_env:
        raise DeviceError(f"vendors.{vendor.name} has no `visible_env`, and its `list` prints no `nodes`")
    exposure = _with_nodes([path for path in vendor.nodes.shared if host_path(path).exists()], traits)
    env = dict.fromkeys(vendor.visible_env, ",".join(str(device.index) for device in devices))
    if vendor.visible_env_nested:
        env = {vendor.visible_env[0]: env[vendor.visible_env[0]]}
    return replace(exposure, env=env)


def _by_runtime(vendor: Vendor, devices: Sequence[Device], traits: Traits) -> Exposure:
    toolkit = vendor.toolkit
    if not toolkit.runtime or toolkit.runtime not in traits.runtimes:
        raise DeviceError(f"the engine has no runtime for {vendor.name}")
    names = [fill(toolkit.device, vars(device) | {"index": device.host_index}) or "" for device in devices]
    if not all(names) and "{index}" in toolkit.device:
        raise DeviceError("it takes an index, and the listing may lack some of the host's cards and so count otherwise")
    if not all(names):
        raise DeviceError(f"the listing does not give {toolkit.device}")
    return Exposure(runtime=toolkit.runtime, env={**toolkit.extra_env, **dict.fromkeys(toolkit.env, ",".join(names))})


def _by_cdi(vendor: Vendor, devices: Sequence[Device], traits: Traits) -> Exposure:
    if not traits.cdi:
        raise DeviceError("the engine does not take CDI requests")
    known = _cdi_devices()
    for template in vendor.toolkit.cdi:
        if all(names := tuple(_cdi_name(vendor, device, template, known) for device in devices)):
            return Exposure(cdi_devices=names)
    raise DeviceError(f"no file in {' or '.join(_CDI_FOLDERS)} names these devices")


def _cdi_name(vendor: Vendor, device: Device, template: str, known: dict[str, set[str]]) -> str:
    """A file was numbered when it was written, so a number in it is trusted only for the nodes that it stands for."""
    name = fill(template, vars(device) | {"index": "{index}"}) or ""
    if "{index}" not in name:
        return name if name in known else ""
    pattern = re.escape(name).replace(re.escape("{index}"), r"\d+")
    numbered = [each for each in known if re.fullmatch(pattern, each)]
    own = own_nodes(vendor, device)[0] if numbered else []
    matching = [each for each in numbered if known[each].intersection(own)]
    return matching[0] if len(matching) == 1 else ""


_METHODS: dict[str, Callable[[Vendor, Sequence[Device], Traits], Exposure]] = {
    "nodes": _by_nodes,
    "variable": _by_variable,
    "runtime": _by_runtime,
    "cdi": _by_cdi,
}


def _cdi_devices() -> dict[str, set[str]]:
    """The host's nodes that each name stands for."""
    known: dict[str, set[str]] = {}
    for path in (path for folder in _CDI_FOLDERS for path in host_path(folder).glob("*")):
        if path.suffix in (".json", ".yaml"):
            try:
                spec = yaml.load(read_file(path), yaml.CBaseLoader)
                for device in spec["devices"]:
                    nodes = device.get("containerEdits", {}).get("deviceNodes", [])
                    known[f"{spec['kind']}={device['name']}"] = {node.get("hostPath", node["path"]) for node in nodes}
            except (yaml.YAMLError, AttributeError, KeyError, TypeError):
                continue  # The engine ignores a broken file too.
    return known


def _with_nodes(paths: Sequence[str], traits: Traits) -> Exposure:
    nodes = tuple(Node(str(host_path(path).resolve()), path) for path in dict.fromkeys(paths))
    groups = {node: Path(node.source).stat().st_gid for node in nodes}
    for node, group in groups.items():
        if traits.rootless and not os.access(node.source, os.R_OK | os.W_OK):
            raise DeviceError(f"you may not open {node.target}; join its group, {group_name(group)}, and log in again")
    return Exposure(nodes=nodes, groups=tuple(sorted({str(group) for group in groups.values() if group})))
