"""The strides of the loop around a sampled access, each on a few x86-64 instructions."""

import pytest

from tests.support.snippets import A
from tests.support.stepping import loop_around


@pytest.mark.parametrize(
    "mixing",
    [
        "mov rcx, rax; shr rcx, 7; xor rax, rcx",
        "add eax, ecx; add ecx, eax; imul eax, ecx",
        "movzx ecx, al; xor rax, [rsi + rcx*8]",
    ],
)
def test_a_loop_as_tangled_as_a_cipher_is_still_described(assemble, mixing):
    snippet = assemble(
        f"1: mov rdx, [rdi]; here: jz 2f; nop; 2: .rept 400; {mixing}; .endr;"
        "mov [rsi + rax], dl; add rdi, 8; jmp 1b"
    )
    snippet.sample(di=A)
    first, *_, last = loop_around(snippet.sites[0]).accesses
    assert (first.stride, last.stride) == (8, None)


def test_an_inner_loop_that_shares_its_header_keeps_its_stride(assemble):
    snippet = assemble(
        "1: mov rdx, [rdi + rax]; here: add rax, 128; cmp rax, rsi; jne 1b;"
        "xor eax, eax; dec rbx; jnz 1b"
    )
    snippet.sample(di=A)
    assert [each.stride for each in loop_around(snippet.sites[0]).accesses] == [128]


@pytest.mark.parametrize(
    ("offsets", "step", "stride"),
    [
        (range(0, 64, 8), 72, 72),  # eight members of nine
        ([0, 8, 32], 64, 64),
        ([0, 8, 24, 32, 48, 56], 72, 24),  # two members of three, unrolled
        (range(0, 40, 8), 32, 8),  # an unrolled stencil
    ],
)
def test_evenly_spaced_members_are_not_taken_for_unrolling(assemble, offsets, step, stride):
    loads = "".join(f"addsd xmm0, [rdi + {each}];" for each in offsets)
    snippet = assemble(f"1: {loads} here: add rdi, {step}; cmp rdi, rsi; jne 1b")
    snippet.sample(di=A)
    assert {each.stride for each in loop_around(snippet.sites[0]).accesses} == {stride}
