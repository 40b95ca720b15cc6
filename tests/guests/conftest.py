"""Each guest runs for one module or one parameter, so only one is up at a time."""

import pytest

from tests.guests.guest import boot
from tests.guests.images import AARCH64, PPC64LE, X86_64

# One instruction a nanosecond: a busy host then takes no time from the guest.
_OWN_CLOCK = ("-icount", "shift=0")


@pytest.fixture(scope="module")
def x86_64(tmp_path_factory):
    with boot(X86_64, tmp_path_factory.mktemp("x86_64")) as guest:
        yield guest


@pytest.fixture(scope="module", params=[AARCH64, PPC64LE], ids=lambda each: each.name)
def foreign(request, tmp_path_factory):
    with boot(request.param, tmp_path_factory.mktemp(request.param.name)) as guest:
        yield guest


@pytest.fixture(scope="module", params=[AARCH64, PPC64LE], ids=lambda each: each.name)
def steady(request, tmp_path_factory):
    with boot(request.param, tmp_path_factory.mktemp(request.param.name), *_OWN_CLOCK) as guest:
        yield guest


@pytest.fixture(scope="module")
def aarch64_counting(tmp_path_factory):
    """QEMU counts instructions only when they drive its clock."""
    with boot(AARCH64, tmp_path_factory.mktemp("aarch64"), *_OWN_CLOCK) as guest:
        yield guest
