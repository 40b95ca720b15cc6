import itertools
import platform

import pytest

from tests.support.snippets import Snippet


@pytest.fixture(scope="module")
def assemble(build, tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("the assembler here is not for x86-64")
    folder, numbers = tmp_path_factory.mktemp("snippets"), itertools.count()

    def snippet(code):
        source = folder / f"snippet{next(numbers)}.S"
        source.write_text(
            ".intel_syntax noprefix\n.data\n.quad 0\ntable: .zero 64\n.text\n"
            f".type f, @function\nf: {code}; ret\n.size f, . - f\n"
        )
        return Snippet(build(source, "-nostdlib", "-shared"))

    return snippet
