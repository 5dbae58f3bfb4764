"""What the compiler made of a kernel, as text and as a web page."""

from __future__ import annotations

from html import escape
from typing import get_args

from . import _native
from ._call import Call
from ._errors import Error
from ._kernels import Kernel, Stage
from ._modules import items

STAGES = get_args(Stage)
# A notebook asks for the page unbidden, and some kernels have hundreds of entries.
MOST_ENTRIES_UNASKED = 16


class Page(str):
    """A whole HTML document."""

    def _repr_html_(self) -> str:
        # In a frame, its styles and its script leave the notebook alone.
        style = "width: 100%; height: 36em; border: 0; resize: vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(self)}"></iframe>'


def subject(call: Call, target: str | None) -> tuple[object, tuple[object, ...], str]:
    program = call.kernel.module._source()
    call.convert(call.kernel.module._any_device())
    homes = (call.kernel._device, *(device for _, device in call.borrowed.sources))
    targets = [target, *(each.target for each in homes if each is not None), "cpu"]
    return program, (call.kernel._instance(call.hints()),), next(filter(None, targets))


def listing(call: Call, emit: Stage, target: str | None) -> str:
    if emit not in STAGES:
        raise Error(f"error: `emit` is one of {', '.join(STAGES)}, not {emit!r}")
    return _native.program_inspect(*subject(call, target), ((STAGES.index(emit), False, -1),)).decode()


def page(call: Call, target: str | None) -> Page:
    program, instance, chosen = subject(call, target)
    return Page(_native.program_page(program, instance, 1, (chosen,), -1).decode())


def notebook_view(kernel: Kernel) -> str | None:
    """For the types of an earlier call. With a generic that nothing has settled, there is only the source to show."""
    program = kernel.module._program
    if program is None:
        return None
    hints, target = kernel._last_seen
    instance = (kernel._instance(hints),)
    entries = zip(range(MOST_ENTRIES_UNASKED + 1), items(lambda k: _native.program_entry(program, instance, target, k)))
    only_entry = 0 if len(list(entries)) > MOST_ENTRIES_UNASKED else -1
    try:
        return Page(_native.program_page(program, instance, 1, (target,), only_entry).decode())._repr_html_()
    except Error as error:
        return f"<pre>{escape(_native.program_text(program))}</pre><pre>{escape(str(error))}</pre>"
