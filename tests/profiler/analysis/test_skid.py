"""The check of where timer samples land, on this processor and on ones that are not here."""

import errno
import os

import pytest

from hpcprof.profiler.analysis.access import skid
from hpcprof.profiler.analysis.access.skid import Skid, measured_skid
from hpcprof.profiler.events.syscall import kernel
from tests.support.simulated_machines import MACHINES


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture
def lands(monkeypatch):
    """lands({2: 150}): a processor that puts 150 samples two instructions past the slow one."""

    def play(*distances):
        def counts(loop):
            chosen = distances[-1] if loop is skid._COMPARING_LOOP else distances[0]
            return [chosen.get(at - loop.load, 0) for at in range(len(loop.instructions))]

        monkeypatch.setattr(skid, "sample_loop", counts)

    return play


def test_this_processor_puts_most_samples_in_one_place():
    loop = skid._LOOPS[skid.ARCHITECTURE]
    counts = [sum(each) for each in zip(*(skid.sample_loop(loop) for _ in range(5)), strict=True)]
    assert max(counts) > sum(counts) / 2 > 0
    assert measured_skid() in (Skid(counts.index(max(counts)) - loop.load), Skid(fused=True))


@pytest.mark.parametrize("distance", [0, 2, 3])
def test_a_clear_result_is_used_and_kept(lands, distance):
    lands({distance: 150, 1: 10})
    assert measured_skid() == Skid(distance)
    lands({1: 160})
    assert measured_skid() == Skid(distance)


def test_fused_comparisons_are_noticed(lands):
    lands({1: 160}, {2: 160})
    assert measured_skid() == Skid(fused=True)


def test_another_model_is_checked_anew(lands, monkeypatch):
    lands({2: 160})
    measured_skid()
    lands({0: 160})
    monkeypatch.setattr(skid, "cpu_model", lambda: "another")
    assert measured_skid() == Skid(0)


@pytest.mark.parametrize(
    "doubtful",
    [{}, {3: 20}, {1: 50, 2: 60, 3: 50}, {-2: 160}],
    ids=["no samples", "few samples", "noisy", "emulated"],
)
def test_a_doubtful_check_changes_nothing_and_is_not_kept(lands, doubtful):
    lands(doubtful)
    assert measured_skid() == Skid()
    lands({2: 160})
    assert measured_skid() == Skid(2)


def test_scattered_samples_name_no_objects_in_this_run_only(lands):
    lands(dict.fromkeys(range(12), 14))
    result = measured_skid()
    assert not result.usable
    assert "No data objects" in result.note
    lands({1: 160})
    assert measured_skid() == Skid()


@pytest.mark.parametrize(("small", "unlike"), [(2, ()), (3, (1,))])
def test_each_core_type_of_a_hybrid_is_measured(small, unlike, tmp_path, monkeypatch):
    monkeypatch.setenv("HPCPROF_SYSFS", MACHINES["raptor-lake"].write_sysfs(tmp_path))
    bound = [{0, 1}]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: bound[-1])
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cpus: bound.append(cpus))

    def counts(loop):
        distance = 2 if bound[-1] == {0} else small
        return [160 * (at - loop.load == distance) for at in range(len(loop.instructions))]

    monkeypatch.setattr(skid, "sample_loop", counts)
    for _ in ("measured", "cached"):
        found = measured_skid()
        assert (found.instructions, found.unlike_cpus, bool(found.note)) == (
            2,
            unlike,
            bool(unlike),
        )
    assert bound[-1] == {0, 1}
    bound.append({1})
    assert measured_skid() == Skid(small)


def test_a_refused_event_leaves_recovery_on(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EACCES, "refused")

    monkeypatch.setattr(kernel, "open", refuse)
    monkeypatch.setattr(skid, "is_locked_down", lambda: False)  # or the shim would sample
    assert measured_skid() == Skid()


def test_a_cache_that_cannot_be_written_is_harmless(lands, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    lands({2: 160})
    assert measured_skid() == Skid(2)
