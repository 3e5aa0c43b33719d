"""A vendor's entry must have built for that vendor, and for its arch."""

from tests.needs import need
from tests.support.reports import junit

HOST_CODE = "gcc -shared -fPIC f.c -o out.so"


def test_a_build_that_shows_nothing_of_its_vendor_fails(run, project):
    need("nvcc", "gcc")
    project.write({"f.c": "int f(void) { return 1; }", "k.cu": "__global__ void k(int *p) { *p = 1; }"})
    runtime = f"gcc -shared f.c -o libcudart.so.13; {HOST_CODE} -Wl,--no-as-needed -L. -l:libcudart.so.13"
    cases = {
        "the CPU back end": ({"build": HOST_CODE}, "nothing was built for nvidia: nvcc never ran"),
        "no artifacts": ({"build": HOST_CODE, "artifacts": []}, "no binary is among its `artifacts`"),
        "on purpose": ({"build": HOST_CODE, "device_code": False}, None),
        "no binaries": ({"build": "echo text >out.so"}, None),
        "its runtime": ({"build": runtime}, None),
        "another arch": ({"build": "nvcc -arch=sm_80 -cubin k.cu -o out.so"}, "sm_80, which cannot run on sm_90"),
        "older PTX, packed": ({"build": "nvcc -arch=compute_80 -fatbin k.cu -o k; tar czf out.so k"}, None),
        "its compiler": ({"build": f"nvcc -ptx k.cu; {HOST_CODE}"}, None),
    }
    common = {"vendor": "nvidia", "arch": "sm_90", "artifacts": "out.so", "test": junit()}
    stored = run({name: common | keys for name, (keys, _) in cases.items()})
    for entry in stored.run.entries:
        words = cases[entry.name][1]
        assert (entry.name, entry.status) == (entry.name, "failed" if words else "passed"), entry.reason
        assert (words or "") in (entry.reason or "")
    assert "`device_code: false`" in stored.entry("the CPU back end").reason
