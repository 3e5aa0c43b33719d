"""Prove, inside a container, that programs there can use the leased devices and no others.

The script ends by printing one marked line, `samebuild-count WAY STATUS COUNT`. Before it stands a line
`samebuild-card ADDRESS` for each device whose PCI address the runtime tells.
"""

import re
import shlex
from collections.abc import Sequence

from orchestrator.devices.device import Device, pci_address
from orchestrator.devices.facts import printable
from orchestrator.devices.vendor import CountCall, Vendor
from orchestrator.errors import CardError, DeviceError

_MARK = "samebuild-count"
_CARD_MARK = "samebuild-card"
_CARD = re.compile(rf"^{_CARD_MARK} (.*)$", re.MULTILINE)
_RESULT = re.compile(rf"^{_MARK} (\S+) (-?\d{{1,10}}) (.*)$", re.MULTILINE)
_COUNTERS = {"python3": "called from python3", "c": "called from a C program"}

# Each program exits 0 only once it has the runtime's answer. It skips the runtime's slow clean-up at exit.
_PYTHON = f"""\
import ctypes, os, sys
init, function, address = sys.argv[1:4]
for name in sys.argv[4:]:
    try:
        library = ctypes.CDLL(name)
        call = getattr(library, function)
    except (OSError, AttributeError) as error:
        print(error)
        continue
    count = ctypes.c_int(0)
    status = init and getattr(library, init)(0) or call(ctypes.byref(count))
    for device in range(min(count.value, 1024) if address and not status and hasattr(library, address) else 0):
        text = ctypes.create_string_buffer(64)
        if not getattr(library, address)(text, 63, device):
            print("\\n{_CARD_MARK} " + text.value.decode("ascii", "ignore"))
    print("\\n{_MARK} python3:%s %d %d" % (function, status, count.value), flush=True)
    os._exit(0)
sys.exit(3)
"""
_C = f"""\
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {{
  int i, device, count = 0, status = 0;
  for (i = 4; i < argc; i++) {{
    void *library = dlopen(argv[i], RTLD_LAZY), *call = library ? dlsym(library, argv[2]) : 0;
    if (!call) {{ printf("%s\\n", dlerror()); continue; }}
    if (*argv[1]) status = ((int (*)(unsigned))dlsym(library, argv[1]))(0);
    if (!status) status = ((int (*)(int *))call)(&count);
    call = *argv[3] && !status ? dlsym(library, argv[3]) : 0;
    for (device = 0; call && device < count && device < 1024; device++) {{
      char text[64] = "";
      if (!((int (*)(char *, int, int))call)(text, 63, device)) printf("\\n{_CARD_MARK} %s\\n", text);
    }}
    printf("\\n{_MARK} c:%s %d %d\\n", argv[2], status, count);
    fflush(stdout);
    _exit(0);
  }}
  return 3;
}}
"""


def count_script(vendor: Vendor) -> str:
    """POSIX shell text, to run in the entry's environment. It leaves the shell and the files as they were."""
    if vendor.count:
        body = _users_count(vendor.count)
    else:
        body = (_runtime_count(vendor.count_call) if vendor.count_call else "") + _node_count(vendor)
    return f"(\nset +e\n{body})\n"


def _users_count(command: str) -> str:
    return f"""\
answer=$(set -e; eval {shlex.quote(command)})
status=$?
printf '%s\\n' "$answer"
printf '{_MARK} command %s %s\\n' "$status" "${{answer##*
}}"
"""


def _runtime_count(call: CountCall) -> str:
    """Goes on to what follows only if nothing here can make the call: a runtime that does not load is a failure."""
    arguments = shlex.join([call.init or "", call.function, call.address or "", *call.libraries])
    return f"""\
if command -v python3 >/dev/null 2>&1; then
  python3 -I -S -c {shlex.quote(_PYTHON)} {arguments}
  status=$?
  # 1 is a Python without ctypes, and 126 and 127 one that does not start.
  case $status in 1|126|127) ;; *) exit $status ;; esac
fi
if folder=$(mktemp -d); then
  printf '%s' {shlex.quote(_C)} >"$folder/count.c"
  status=
  for compiler in cc gcc clang; do
    if CCACHE_DISABLE=1 $compiler -o "$folder/count" "$folder/count.c" -ldl 2>/dev/null; then
      "$folder/count" {arguments}
      status=$?
      break
    fi
  done
  rm -rf "$folder"
  case $status in ''|126) ;; *) exit $status ;; esac
fi
"""


def _node_count(vendor: Vendor) -> str:
    if not vendor.nodes.card and not vendor.nodes.drm:
        advice = f"there is no way to count the devices; set vendors.{vendor.name}.count"
        return f"echo {shlex.quote(advice)}\nexit 1\n"
    template = vendor.nodes.card[0] if vendor.nodes.card else "/dev/dri/renderD{minor}"
    pattern = "[0-9]*".join(shlex.quote(part) if part else "" for part in template.split("{minor}"))
    return f"""\
set +f
count=0
for node in {pattern}; do
  if [ -c "$node" ] && (: <>"$node"); then count=$((count + 1)); fi
done
echo "{_MARK} nodes 0 $count"
"""


def check_proof(output: str, exit_code: int, leased: Sequence[Device]) -> str:
    """How it was proven, in words.

    Raises CardError if the runtime's answer is wrong, and DeviceError if it could not be asked.
    """
    results = _RESULT.findall(output)
    said = printable(" ".join(_CARD.sub("", _RESULT.sub("", output[-2000:])).split())[-300:])
    detail = f": {said}" if said else ""
    if exit_code or not results:
        raise DeviceError(f"the devices in the container could not be counted (exit code {exit_code}){detail}")
    way, status, count = results[-1]
    counter, _, function = way.partition(":")
    everyone = [device.id for device in leased]
    if int(status):
        failure = f"{function} returned error {status}" if function else f"the `count` command exited {status}"
        raise CardError(f"the container cannot use the leased devices: {failure}{detail}", everyone)
    if not re.fullmatch(r"\d{1,9}", count := count.strip()):
        raise DeviceError(f"the `count` command must end by printing a number, not {printable(count)!r}")
    if function:
        how = f"{function}, {_COUNTERS.get(counter, counter)}"
    elif counter == "nodes":
        how = "device nodes that open (weak: neither python3 nor a C compiler could ask the runtime)"
    else:
        how = "the vendor's `count` command"
    seen = sorted(filter(None, map(pci_address, _CARD.findall(output))))
    identified = len(seen) == int(count) and all(device.pci for device in leased)
    absent = [device for device in leased if identified and _slot(device.pci or "") not in map(_slot, seen)]
    if int(count) != len(leased):
        message = f"{len(leased)} leased, but the container sees {int(count)} devices; counted by {how}"
        raise CardError(message, [device.id for device in absent] or everyone)
    if absent:
        message = f"{', '.join(str(each.pci) for each in leased)} leased, but the container sees {', '.join(seen)}"
        raise CardError(f"{message}; asked by {how}", [device.id for device in absent])
    return f"{how}; PCI address confirmed" if identified else how


def _slot(address: str) -> str:
    """Without the function's digit, which HIP prints as 0 or as a partition's number."""
    return address.rpartition(".")[0]
