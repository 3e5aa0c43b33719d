"""`run --from` of an export with 1 GB of setup and 200 MB of build, beside unpacking the same tar.

Usage: travel.py [IMAGE]. The default is `host`; an image needs python3 and tar, and is then also set beside the
daemon's own `docker import`. Exits 1 if the import takes more than 1.5 times as long as the plain way on its engine, if
it needs 200 MB of memory, or if an edit sends the setup again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
import zstandard
from measuring import SAMEBUILD, header, median, row, timed

ROUNDS, TARGET_RATIO, TARGET_MB = 3, 1.5, 200
# Like an installed PyTorch: many small files and a few huge ones, which compress to about a third.
FILL = """import os, random, sys
folder, megabytes, seed = sys.argv[1], int(sys.argv[2]), sys.argv[3]
generator, few_letters = random.Random(seed), bytes(byte % 4 for byte in range(256))
for number, kilobytes in enumerate([20] * (megabytes * 10) + [megabytes * 200] * 4):
    os.makedirs(f"{folder}/{number // 50}", exist_ok=True)
    with open(f"{folder}/{number // 50}/{number}", "wb") as file:
        for _ in range(kilobytes // 20):
            file.write(generator.randbytes(2_000) * 3 + generator.randbytes(14_000).translate(few_letters))
"""


def packs(export):
    manifest = json.loads((export / "samebuild-export/entries/lib").read_bytes().partition(b"\n")[2])
    return [export / "samebuild-export/files" / p["sha256"][:2] / p["sha256"] for p in manifest["shipment"]["packs"]]


def plain_tar(pack, target):
    """The same tar under the same compression, without samebuild's first line."""
    with zstandard.open(pack) as source, zstandard.open(target, "wb", zstandard.ZstdCompressor(threads=-1)) as file:
        while source.read(1) != b"\n":
            pass
        shutil.copyfileobj(source, file, 1 << 20)
    return target


def megabytes(files):
    return f"{sum(path.stat().st_size for path in files) / 1e6:.0f} MB"


def main(image="host"):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        project, export = folder / "project", folder / "export"
        project.mkdir()
        (project / "fill.py").write_text(FILL)
        (project / "seed").write_text("1")
        entry = {"name": "lib", "image": image, "inputs": {"setup": ["fill.py"]}, "junit": False}
        entry["setup"] = "python3 fill.py $MATRIX_PREFIX/packages 1000 0"
        entry["build"] = "python3 fill.py build 200 $(cat seed)"
        entry["test"] = "test -s build/40/2003 && test -s $MATRIX_PREFIX/packages/200/10003"
        (project / "matrix.yaml").write_text(yaml.safe_dump({"entries": [entry]}))

        def samebuild(host, *arguments):
            return timed([SAMEBUILD, *arguments], project, SAMEBUILD_CACHE_DIR=str(folder / host))

        def forget(host):
            samebuild(host, "clean", "--older-than=0s", "--reports", folder / "none")

        samebuild("builder", "run", "--build-only", "--export", export)
        first, size = set(export.glob("*/files/??/*")), megabytes(packs(export))
        tars = [plain_tar(pack, folder / f"{number}.tar.zst") for number, pack in enumerate(packs(export))]
        ways = {"tar --zstd -x": 'for tar; do tar --zstd -xf "$tar" -C plain; done'}
        if image != "host":
            ways["zstd -dc, docker import"] = 'for tar; do zstd -dc "$tar" | docker import - >>plain/images; done'
        timings = {way: [] for way in (*ways, "samebuild run --from")}
        imports = []
        for _ in range(ROUNDS if image == "host" else 1):
            for way, script in ways.items():
                (folder / "plain").mkdir()
                subprocess.run("sync")
                timings[way].append(timed(["bash", "-eo", "pipefail", "-c", script, "bash", *tars], folder))
                if (images := folder / "plain/images").exists():
                    timed(["docker", "rmi", *images.read_text().split()], folder)
                shutil.rmtree(folder / "plain")
            forget("tester")
            subprocess.run("sync")
            timings["samebuild run --from"].append(samebuild("tester", "run", "--from", export))
            (result,) = json.loads((project / "reports/latest/run.json").read_text())["entries"]
            imports += [phase["seconds"] for phase in result["phases"] if phase["name"] == "import"]

        (project / "seed").write_text("2")
        samebuild("builder", "run", "--build-only", "--export", export)
        new = set(export.glob("*/files/??/*")) - first
        sent, sends_setup = megabytes(new), packs(export)[0] in new
        again = samebuild("tester", "run", "--from", export)
        forget("builder")
        forget("tester")

    plain, ours = median(timings[[*ways][-1]]), median(timings["samebuild run --from"])
    header(f"1,200 MB in an export of {size}, on {image}", "Seconds", "Ratio", "Peak memory")
    for way, timing in ((way, median(each)) for way, each in timings.items()):
        memory = "" if way in ways else f"{timing.peak_mb:.0f} MB"
        row(way, f"{timing.seconds:.1f}", f"{timing.seconds / plain.seconds:.2f}x", memory)
    row("its import alone", f"{median(imports):.1f}", f"{median(imports) / plain.seconds:.2f}x", "")
    row(f"--from after an edit, which sent {sent}", f"{again.seconds:.1f}", "", f"{again.peak_mb:.0f} MB")
    return median(imports) > TARGET_RATIO * plain.seconds or ours.peak_mb > TARGET_MB or sends_setup


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
