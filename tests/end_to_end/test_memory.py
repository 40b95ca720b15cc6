"""The heap's peak from `record` to `report`, `diff` and `stat`, against heaps of known size."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.query.memory import highest_peak
from tests.support import hpcprof, line_of, tool
from tests.support.live import limited_cgroup, recorded_until, start, summary, text_of, wait_until

MIB = 1 << 20
BESIDE_SCRATCH = 88 * MIB + 100_000


def memory(profile):
    return json.loads(hpcprof("report", profile, "--view", "memory", "--format", "json").stdout)


def site(marker):
    return f"heap_peaks.c:{line_of('heap_peaks.c', f'// {marker}')}"


def sizes(rows):
    return [(row["object_site"], row["bytes"]) for row in rows]


@pytest.fixture(scope="module")
def program(build):
    return build("heap_peaks.c")


@pytest.fixture(scope="module")
def spikes(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spikes")
    for size in (100, 120):
        hpcprof("record", "-o", folder / str(size), program, "spike", str(size))
    return folder / "100", folder / "120"


def test_a_peak_of_microseconds_is_exact(spikes):
    found = memory(spikes[0])
    assert found["peak_bytes"] == summary(spikes[0])["peak_bytes"] == 100 * MIB + BESIDE_SCRATCH
    live = {"scratch": 100 * MIB, "sparse": 64 * MIB, "grid": 24 * MIB, "nodes": 100_000}
    assert sizes(found["rows"]) == [(site(name), size) for name, size in live.items()]
    assert [row["object"] for row in found["rows"][:3]] == ["scratch", "sparse", "grid"]
    assert 0.15 < found["peak_seconds"] < read_profile(spikes[0]).runs.wall_seconds[0] - 0.15
    assert "peaked at 188 MiB" in text_of(spikes[0])


def test_sizes_over_time(spikes):
    found = memory(spikes[0])
    *earlier, (at_peak, _) = (
        (it["bytes"], 0) for it in found["over_time"] if it["seconds"] <= found["peak_seconds"]
    )
    assert at_peak == found["peak_bytes"] and earlier[-1][0] == BESIDE_SCRATCH
    assert 24 * MIB + 100_000 in [span["bytes"] for span in found["over_time"]]
    assert 32 * MIB < found["peak_resident_bytes"] < 42 * MIB
    assert 24 * MIB < max(span["resident_bytes"] or 0 for span in found["over_time"]) < 42 * MIB


def test_what_is_left_and_what_was_hardly_touched(spikes):
    found = memory(spikes[0])
    assert sizes(found["at_exit"]) == [(site("grid"), 24 * MIB), (site("nodes"), 100_000)]
    assert found["final_bytes"] == 24 * MIB + 100_000
    sparse = next(row for row in found["little_touched"] if row["object_site"] == site("sparse"))
    assert 0.11 < sparse["touched_share"] < 0.18  # 8 MiB of 64, and perhaps a huge page's rest
    assert site("grid") not in dict(sizes(found["little_touched"]))


def test_diff_names_what_grew_and_gates_it(spikes):
    found = json.loads(hpcprof("diff", *spikes, "--view", "memory", "--format", "json").stdout)
    assert found["peak_bytes"] == [size * MIB + BESIDE_SCRATCH for size in (100, 120)]
    assert [(row["object"], row["change"]) for row in found["rows"] if row["change"]] == [
        ("scratch", 20 * MIB)
    ]
    failed = hpcprof("diff", *spikes, "--fail-memory-above", "10", status=1)
    assert "peak grew by 10.6%" in failed.stderr and "188 MiB to 208 MiB" in " ".join(
        failed.stdout.split()
    )
    hpcprof("diff", *spikes, "--fail-memory-above", "11")
    hpcprof("diff", *spikes[::-1], "--fail-memory-above", "0")


def test_an_unknown_peak_is_not_zero_and_passes_no_gate(build, record, spikes):
    static = record(build("heap_peaks.c", "-static"), "spike", "1")
    assert memory(static)["peak_bytes"] is summary(static)["peak_bytes"] is None
    assert (
        "AFTER has no peak"
        in hpcprof("diff", spikes[0], static, "--fail-memory-above", "5", status=1).stderr
    )


def test_the_highest_of_many_processes_and_ranks(program, tmp_path):
    script = '"$0" spike 1 & "$0" spike "$1"; wait'
    recorders = [
        start(
            f"{tmp_path}/",
            "sh",
            "-c",
            script,
            program,
            size,
            env=os.environ | {"PMI_RANK": str(rank), "PMI_SIZE": "2"},
        )
        for rank, size in enumerate((30, 70))
    ]
    for each in recorders:
        each.communicate()
    found = memory(tmp_path)
    assert (found["rank"], found["peak_bytes"]) == (1, 70 * MIB + BESIDE_SCRATCH)
    peaks = [(row["peak_bytes"] - BESIDE_SCRATCH) / MIB for row in found["processes"]]
    assert peaks == [70, 30, 1, 1] and found["rows"][0]["object_site"] == site("scratch")


@pytest.mark.parametrize("with_the_recorder", [False, True])
def test_a_killed_program_leaves_what_filled_it(program, tmp_path, with_the_recorder):
    def has_the_heap():
        peak = recorded_until(profile) and highest_peak(read_profile(profile))
        return peak and peak.bytes >= 160 * MIB

    with start(profile := tmp_path / "p", program, start_new_session=True) as front:
        pid = int(front.stdout.readline())
        if with_the_recorder:
            wait_until(has_the_heap)
            with open(f"/proc/{front.pid}/task/{front.pid}/children") as children:
                for each in (front.pid, *map(int, children.read().split())):
                    if each != pid:
                        os.kill(each, signal.SIGKILL)
        os.kill(pid, signal.SIGKILL)
        front.communicate()
    found = memory(profile)
    for rows in (found["rows"], found["at_exit"]):
        assert rows[0]["object_site"] == site("filler")
        assert rows[0]["bytes"] >= (160 if with_the_recorder else 200) * MIB
    assert (found["at_exit"][1]["object_kind"], found["at_exit"][1]["bytes"]) == (
        "mapping",
        20 * MIB,
    )
    assert with_the_recorder or "SIGKILL" in text_of(profile, "--view", "memory")


@pytest.mark.parametrize("mebibytes", [70, 600])  # too little for the analysis, and enough
def test_the_kernel_s_own_kill_leaves_what_filled_the_memory(program, tmp_path, mebibytes):
    with limited_cgroup("memory", "memory.limit_in_bytes", mebibytes * MIB) as group:
        entering = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
        options = {"through": entering, "privileged": True}
        with start(profile := tmp_path / "p", program, "exhaust", **options) as front:
            _, complaints = front.communicate()
    assert front.returncode == -signal.SIGKILL
    assert f"hpcprof-py report {profile}" in complaints
    assert sizes(memory(profile)["rows"])[0] == (site("hoard"), 1024 * MIB)
    lead = "as when memory runs out. Its heap then held 1.0 GiB, of which"
    assert lead in text_of(profile)


def test_the_peak_agrees_with_heaptrack(record, tmp_path):
    script = "x = [bytes(n) for n in range(600, 6000)]; del x[::2]; y = bytearray(12_000_000)"
    command = os.path.realpath(sys.executable), "-S", "-c", script
    subprocess.run(
        [tool("heaptrack"), "-o", tmp_path / "trace", *command], check=True, capture_output=True
    )
    printed = subprocess.check_output(
        [tool("heaptrack_print"), *tmp_path.glob("trace.*")], text=True
    )
    megabytes = float(re.search(r"peak heap memory consumption: ([\d.]+)M", printed)[1])
    assert memory(record(*command))["peak_bytes"] == pytest.approx(megabytes * 1e6, rel=0.01)


def test_stat_gives_the_peak_resident_size():
    def peak(*command):
        done = hpcprof("stat", "--format", "json", *command)
        return json.loads(done.stderr)["peak_resident_bytes"]

    assert 200 * MIB < peak(sys.executable, "-S", "-c", "b'x' * (200 << 20)") < 220 * MIB
    assert peak("true") is None  # the kernel's figure would be that of our own fork
