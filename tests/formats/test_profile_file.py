import io
import struct
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.formats.columns.grouping import distinct, group_rows, sum_by
from hpcprof.formats.errors import InputError
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.file import ProfileWriter, read_profile
from hpcprof.formats.profile.header import MAGIC
from hpcprof.formats.profile.model import Profile
from tests.support.profiles import merge, write_profile

INT64 = st.integers(-(2**63), 2**63 - 1)


def add_samples(builder, stack, count, size=8):
    frames = [
        builder.intern("frames", function=builder.intern("functions", name=name)) for name in stack
    ]
    row = builder.append(
        "sums",
        event=builder.intern("events", name="cpu-clock"),
        thread=builder.append("threads", run=0),
        context=builder.descend(frames),
        object=builder.intern("objects", kind="static", name="grid", size=size),
        samples=count,
    )
    builder.extend("samples", {"sum": [row] * count, "time": range(count)})


def started():
    builder = ProfileBuilder()
    builder.append("runs", command="app")
    return builder


def samples_by_stack(profile):
    found = {}
    for context in profile.sums.context[profile.samples.sum]:
        stack = ""
        while context:
            function = profile.frames.function[profile.contexts.frame[context]]
            stack = profile.functions.name[function] + stack
            context = profile.contexts.parent[context]
        found[stack] = found.get(stack, 0) + 1
    return found


def two_checkpoints():
    builder, stream = started(), io.BytesIO()
    writer = ProfileWriter(stream)
    add_samples(builder, "ab", 3)
    writer.write(builder.take_parts())
    first = stream.tell()
    add_samples(builder, "ac", 2)
    builder.revise("runs", 0, complete=True)
    writer.write(builder.take_parts())
    return stream.getvalue(), first


@given(st.lists(st.tuples(INT64, st.floats(), st.text(st.characters(exclude_characters="\0")))))
def test_columns_survive_the_file(tmp_path_factory, values):
    builder = started()
    for number, real, text in values:
        builder.append("runs", rank=number, wall_seconds=real, command=text, complete=number > 0)
    path = tmp_path_factory.mktemp("file") / "p"
    write_profile(builder.profile(), path)
    for name in Profile.schema["runs"].columns:
        np.testing.assert_array_equal(read_profile(path).runs[name], builder.profile().runs[name])


@given(
    st.lists(
        st.tuples(
            st.sampled_from([1, 2, 40]), st.integers(0, 2**56), st.sampled_from([0, 3, 2**40])
        ),
        min_size=1,
        max_size=6,
    )
)
def test_parts_of_unlike_columns_and_widths_are_read_together(tmp_path_factory, checkpoints):
    written, whole, path = started(), started(), tmp_path_factory.mktemp("file") / "p"
    with open(path, "wb") as stream:
        writer = ProfileWriter(stream)
        for count, first, step in checkpoints:
            numbers = first + step * np.arange(count)
            columns = {"tid": numbers, "start": -numbers, "name": ["x" * (step % 7)] * count}
            for builder in (written, whole):
                row = builder.extend("threads", columns if first % 2 else {"pid": numbers})
                builder.revise("threads", row // 2, **{"end" if step else "asleep": first})
            writer.write(written.take_parts())
            expected = whole.profile().threads
    for name in expected.columns:
        np.testing.assert_array_equal(read_profile(path).threads[name], expected[name])


def test_a_file_cut_at_any_byte_gives_its_whole_checkpoints_or_one_line(tmp_path):
    data, first = two_checkpoints()
    path = tmp_path / "p"
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        if length < first:
            with pytest.raises(InputError, match="record"):
                read_profile(path)
        else:
            whole = length == len(data)
            profile = read_profile(path)
            assert samples_by_stack(profile) == ({"ab": 3, "ac": 2} if whole else {"ab": 3})
            assert profile.runs.complete[0] == whole


def test_an_empty_file_is_called_empty(tmp_path):
    (tmp_path / "perf.data").touch()
    with pytest.raises(InputError, match="is empty"):
        read_profile(tmp_path / "perf.data")


def test_a_flipped_bit_is_refused(tmp_path):
    data, first = two_checkpoints()
    (tmp_path / "p").write_bytes(data[: first - 1] + bytes([data[first - 1] ^ 1]) + data[first:])
    with pytest.raises(InputError, match="damaged"):
        read_profile(tmp_path / "p")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "p").write_bytes(MAGIC + struct.pack("<I", 99))
    with pytest.raises(InputError, match="upgrade"):
        read_profile(tmp_path / "p")


def test_a_reference_to_no_row_is_refused(tmp_path):
    builder = started()
    builder.append("threads", run=7)
    write_profile(builder.profile(), tmp_path / "p")
    with pytest.raises(InputError, match="points to no row"):
        read_profile(tmp_path / "p").load("threads")


@given(st.lists(st.lists(st.tuples(st.text("abc", max_size=4), st.integers(1, 3))), min_size=1))
def test_merging_keeps_every_sample_on_its_stack(runs):
    builders, expected = [started() for _ in runs], {}
    for builder, stacks in zip(builders, runs, strict=True):
        for stack, count in stacks:
            add_samples(builder, stack, count)
            expected[stack] = expected.get(stack, 0) + count
    merged = merge(builder.profile() for builder in builders)
    assert samples_by_stack(merged) == expected
    assert len(merged.runs) == len(runs)
    assert len(set(merged.sums.context)) == len(expected)


def test_a_merged_object_has_its_largest_size():
    builders = [started() for _ in range(3)]
    for builder, size in zip(builders, (8, 64, 16), strict=True):
        add_samples(builder, "a", 1, size)
    assert merge(each.profile() for each in builders).objects.size.tolist() == [64]


@given(st.lists(st.tuples(INT64, st.integers(-1, 2), st.sampled_from([0, 2**40, -(2**61)]))))
def test_grouping_agrees_with_a_dictionary(rows):
    columns = np.array(rows, np.int64).reshape(-1, 3).T
    members, groups = group_rows(*columns)
    keys = [rows[member] for member in members]
    assert keys == sorted(set(rows))
    assert distinct(columns[0], columns[1:]).tolist() == sorted(set().union(*rows))
    assert sum_by(groups, np.ones(len(rows), int), len(members)).tolist() == [
        rows.count(row) for row in keys
    ]


@given(st.lists(st.tuples(st.integers(0, 2**64 - 1), st.sampled_from([2**63 - 9, 2**63 + 9]))))
def test_grouping_keeps_the_order_of_unsigned_addresses(rows):
    for chosen in ([0, 1], [1, 0], [1]):
        table = np.array(rows, np.uint64).reshape(-1, 2)[:, chosen]
        members, groups = group_rows(*table.T)
        assert list(map(tuple, table[members].tolist())) == sorted(set(map(tuple, table.tolist())))
        assert (table[members][groups] == table).all()


def test_one_run_s_samples_are_read_without_the_others(tmp_path):
    builder, stream, ends = ProfileBuilder(), io.BytesIO(), []
    writer = ProfileWriter(stream)
    builder.intern("events", name="cpu-clock")
    for run in range(3):
        thread = builder.append("threads", run=builder.append("runs"))
        row = builder.append("sums", thread=thread, samples=2)
        builder.extend("samples", {"sum": [row] * 2, "time": [run, run + 10]})
        writer.write(builder.take_parts())
        ends.append(stream.tell())
    (tmp_path / "p").write_bytes(stream.getvalue())
    profile = read_profile(tmp_path / "p")
    (tmp_path / "p").write_bytes(stream.getvalue()[: ends[1]])
    assert [profile.samples_of(run).time.tolist() for run in (0, 1)] == [[0, 10], [1, 11]]
    with pytest.raises(InputError, match="replaced while it was read"):
        profile.samples_of(2)


def test_a_profile_is_freed_without_a_collection(tmp_path):
    (tmp_path / "p").write_bytes(two_checkpoints()[0])
    profile = read_profile(tmp_path / "p")
    sums = weakref.ref(profile.sums)
    del profile
    assert sums() is None
