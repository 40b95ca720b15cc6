"""Real programs, built from Debian's sources with their usual flags and -g, each with an input.

Other benchmarks import `PROGRAMS` and `built`. It needs Debian's dpkg-dev, libblas-dev,
liblapack-dev, libsimde-dev and zlib1g-dev, and no root. Sources and builds are kept in
$BENCHMARK_CORPUS, or else in ~/.cache/hpcprof-py-corpus.
"""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import corpus_inputs as inputs
from benchmarks.harness import heading, row, run

CACHE = Path(os.environ.get("BENCHMARK_CORPUS") or Path.home() / ".cache/hpcprof-py-corpus")
COMPILERS = {
    "gcc": {"C": "gcc", "C++": "g++", "Fortran": "gfortran"},
    "clang": {"C": "clang", "C++": "clang++"},
}
_ARCHIVE = (
    "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "
    "http://deb.debian.org/debian bookworm main\n"
)


class Program(NamedTuple):
    package: str
    language: str
    sources: str  # glob patterns; one that starts with "!" excludes
    flags: str
    arguments: str  # {input}, {source} and {build} stand for paths
    make_input: Callable[[], str] | None = None
    libraries: str = "-lm"
    resize: tuple[str, str, str] | None = None  # a compiled-in size: its file, old text, new text


PROGRAMS = {
    "bzip2": Program(
        "bzip2",
        "C",
        "blocksort.c huffman.c crctable.c randtable.c *compress.c bzlib.c bzip2.c",
        "-O2 -D_FILE_OFFSET_BITS=64",
        "-c {input}",
        inputs.prose,
    ),
    "bwa": Program(
        "bwa",
        "C",
        "*.c !example.c",
        "-O2 -DHAVE_PTHREAD -DUSE_MALLOC_WRAPPERS",
        "index -p {build}/index {input}",
        inputs.genome,
        "-lm -lz -lpthread",
    ),
    "fasttree": Program(
        "fasttree", "C", "fasttree.c", "-O2 -DUSE_DOUBLE", "-nt -quiet {input}", inputs.alignment
    ),
    "metis": Program(
        "metis",
        "C",
        "GKlib/*.c libmetis/*.c programs/*gpmetis.c programs/io.c programs/stat.c",
        "-O3 -std=c99 -fno-strict-aliasing -DLINUX -DNDEBUG -DNDEBUG2 -D_GNU_SOURCE "
        '-DSVNINFO="" -IGKlib -Iinclude -Ilibmetis',
        "-nooutput -ncuts=6 {source}/graphs/mdual.graph 64",
    ),
    "libsvm": Program(
        "libsvm", "C++", "svm.cpp svm-train.c", "-O2", "-q {input} {build}/model", inputs.few_points
    ),
    "liblinear": Program(
        "liblinear",
        "C++",
        "linear.cpp tron.cpp train.c",
        "-O3",
        "-q -s 3 -c 50 {input} {build}/model",
        inputs.many_points,
        "-lblas",
    ),
    "minisat": Program(
        "minisat2",
        "C++",
        "minisat/core/*.cc minisat/utils/*.cc",
        "-O3 -DNDEBUG -I. -D__STDC_LIMIT_MACROS -D__STDC_FORMAT_MACROS -std=gnu++98",
        "-verb=0 -cpu-lim=2 {input}",
        inputs.clauses,
        "-lz",
    ),
    "voro++": Program(
        "voro++",
        "C++",
        "src/cmd_line.cc src/voro++.cc",
        "-O3 -ansi",
        "0 1 0 1 0 1 {input}",
        inputs.particles,
    ),
    "lbfgsb": Program(
        "lbfgsb",
        "Fortran",
        "driver1.f90 lbfgsb.f timer.f",
        "-O2",
        "",
        libraries="-llapack -lblas",
        resize=("driver1.f90", "n = 25,", "n = 1000000,"),
    ),
    "tm-align": Program(
        "tm-align",
        "Fortran",
        "TMalign.f",
        "-O2 -ffast-math -std=legacy",
        "{input} {input}",
        inputs.protein,
    ),
}


class Built(NamedTuple):
    command: list[str]  # runs for a few seconds, in any folder
    source: Path  # the compiler's working directory
    files: list[Path]
    flags: list[str]


def built(name, compiler="gcc", level=""):
    """Fetch and build a program unless that is cached. None if `compiler` lacks its language.

    A `level` such as -O0 overrides the usual one.
    """
    program = PROGRAMS[name]
    if not (driver := COMPILERS[compiler].get(program.language)):
        return None
    folder = CACHE / name
    build, data = folder / (compiler + level), folder / "input"
    build.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        source = _fetched(program, folder)
        files, flags = _files(program, source), ["-g", "-w", *program.flags.split(), *level.split()]
        if program.make_input and not data.exists():
            data.write_text(program.make_input())
        if not (build / name).exists():
            command = [driver, *flags, *files, *program.libraries.split(), "-o", build / name]
            subprocess.run(command, check=True, cwd=source)
    arguments = [
        each.format(input=data, source=source, build=build) for each in program.arguments.split()
    ]
    return Built([str(build / name), *arguments], source, files, flags)


def _fetched(program, folder):
    source = folder / "source"
    if not source.exists():
        download = folder / "download"
        download.mkdir(exist_ok=True)
        _apt("source", program.package, cwd=download)
        (unpacked,) = (each for each in download.iterdir() if each.is_dir())
        if program.resize:
            file, old, new = program.resize
            (unpacked / file).write_text((unpacked / file).read_text().replace(old, new))
        unpacked.rename(source)
        shutil.rmtree(download)
    return source


def _apt(*arguments, cwd):
    """Run apt-get with lists of its own, which leaves the system's alone."""
    state = CACHE / "apt"
    options = {
        "Dir::Etc::sourcelist": state / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": state / "lists",
        "Dir::Cache": state / "cache",
    }
    command = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
    if not any(state.glob("lists/*Sources*")):
        (state / "lists/partial").mkdir(parents=True, exist_ok=True)
        (state / "cache").mkdir(exist_ok=True)
        (state / "sources.list").write_text(_ARCHIVE)
        subprocess.run([*command, "update"], check=True)
    subprocess.run([*command, *arguments], check=True, cwd=cwd, stdout=subprocess.DEVNULL)


def _files(program, source):
    patterns = program.sources.split()
    found = {each for pattern in patterns for each in source.glob(pattern)}
    return sorted(found - {source / each[1:] for each in patterns if each[0] == "!"})


def main():
    heading("program", "language", "seconds with gcc", "with clang")
    for name, program in PROGRAMS.items():
        builds = (built(name, compiler) for compiler in COMPILERS)
        times = (f"{run(*each.command).seconds:.1f}" if each else "" for each in builds)
        row(name, program.language, *times)
