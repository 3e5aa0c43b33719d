"""Stand-ins for the GPU runtimes' libraries. Like a real one, each counts the cards whose nodes it can open.

A card's PCI address follows from the number in its node's name, as in `smi_outputs.Card`.
"""

import shutil
import subprocess

from tests.devices.stand_in import KINDS

RUNTIME = r"""
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int stand_in_driver(void);
static int ready, minors[64];
static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static int count(const char *pattern, int first, int *result) {
  glob_t nodes;
  char taken[99];
#ifdef NEEDS_DRIVER
  if (!stand_in_driver()) return 100;
#endif
  if (setting("STAND_IN_STATUS")) return setting("STAND_IN_STATUS");
  if (setting("STAND_IN_CRASH")) abort();
  for (*result = 0; *result < setting("STAND_IN_EXTRA"); ++*result) minors[*result] = *result;
  if (!setting("STAND_IN_NO_NODES") && glob(pattern, 0, 0, &nodes) == 0)
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
      const char *path = nodes.gl_pathv[i];
      int minor = atoi(path + strcspn(path, "0123456789")) - first;
      sprintf(taken, "/usr/local/Ascend/driver/in-another-container-%d", minor);
      if (!access(taken, F_OK)) return -8020;
      if (open(path, O_RDWR) >= 0) minors[(*result)++] = minor;
    }
  return 0;
}
static int address(char *text, int size, int device) {
  if (setting("STAND_IN_NO_ADDRESS")) return 801;
  return snprintf(text, size, "0000:%02X:00.0", 0x8a + minors[device] + setting("STAND_IN_OTHER_CARD")) < 0;
}
int cuInit(unsigned flags) { ready = !flags; return 0; }
"""


def _runtime_source():
    functions = {}
    for kind in KINDS.values():
        node = kind.own_nodes[0]
        pattern, first = "/dev/" + node.format(minor="[0-9]*", render="*"), 128 * ("render" in node)
        guard = "!ready ? 3 : " if kind.function == "cuDeviceGetCount" else ""
        functions[kind.function] = f'(int *n) {{ return {guard}count("{pattern}", {first}, n); }}'
        if kind.address:
            functions[kind.address] = "(char *text, int size, int device) { return address(text, size, device); }"
    return RUNTIME + "".join(f"int {name}{rest}\n" for name, rest in functions.items())


def _library(path, source, *more):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", *more, "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def build_count_libraries(folder):
    """The folder gets a runtime that needs no driver, under each vendor's name for it, and two trees.

    `image` is what the vendors' images have, and `drivers/VENDOR` what each driver puts on a host. Where the vendor's
    runtime needs a library of its driver, so does the one in `image`. `image/stubs` has a copy that only links.
    """
    alone = _library(folder / "count.so", _runtime_source())
    for name, kind in KINDS.items():
        _copy(alone, folder / kind.library)
        if not kind.driver_library:
            _copy(alone, folder / "image" / kind.sdk_folder / kind.library)
        elif not kind.sdk_folder:
            _copy(alone, folder / "drivers" / name / kind.driver_library)
        else:
            driver = folder / "drivers" / name / kind.driver_library
            _library(driver, "int stand_in_driver(void) { return 1; }", f"-Wl,-soname,{driver.name}")
            _library(folder / "image" / kind.sdk_folder / kind.library, _runtime_source(), "-DNEEDS_DRIVER", driver)
    _library(folder / "image/stubs/driver.so", "int stand_in_driver(void) { return 0; }")
    # DTK's libraries are found only after activation, and MUSA's images have an empty file in the driver's place.
    (folder / "image/opt/dtk/env.sh").write_text(
        'export LD_LIBRARY_PATH="$(dirname "${BASH_SOURCE[0]}")/hip/lib:$LD_LIBRARY_PATH"\n'
    )
    _copy("/dev/null", folder / "image" / KINDS["moore"].driver_library)
    for programs in ("usr/local/musa/bin", "usr/local/corex/bin", "usr/local/neuware/bin"):
        (folder / "image" / programs).mkdir()
    return folder
