"""Runs programs through the C API, in a child process, so that a crash or a hang is a result like any other."""

import ctypes
import multiprocessing
from contextlib import ExitStack
from ctypes import c_char_p, c_int64, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from programs import DTYPES, Call, Data, Program

STRUCT = len(DTYPES)

# For each call, the written arguments or the text of its failure.
Outcome = dict[str, Data] | str


@dataclass(frozen=True)
class Setting:
    device: str
    fuse: bool = True
    optimise: bool = True
    subgroup_size: int = 0

    def __str__(self) -> str:
        return self.device + " --no-fuse" * (not self.fuse) + " --no-optimise" * (not self.optimise)


class Type(ctypes.Structure):
    _fields_ = [(name, c_uint32) for name in ("code", "size", "alignment")]


class CArgument(ctypes.Structure):
    _fields_ = [("array", c_void_p), ("value", c_void_p), ("type", Type)]


class Options(ctypes.Structure):
    _fields_ = [
        *((name, c_uint32) for name in ("fp", "unchecked", "sanitize", "subgroup_size", "no_cache")),
        ("include_count", c_size_t),
        ("include_folders", c_void_p),
        ("no_fuse", c_uint32),
        ("no_optimise", c_uint32),
    ]


class Refused(Exception):
    pass


def type_of(dtype: np.dtype[Any]) -> Type:
    if dtype.names:
        return Type(STRUCT, dtype.itemsize, dtype.alignment)
    return Type(list(DTYPES.values()).index(dtype))


def sizes(values: list[int]) -> tuple[c_size_t, Any]:
    return c_size_t(len(values)), (c_int64 * len(values))(*values)


class Library:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        self.library.krn_last_error.restype = c_char_p
        self.devices: dict[str, c_void_p] = {}

    def status(self, name: str, *arguments: object) -> None:
        if self.library["krn_" + name](*arguments) != 0:
            raise Refused(self.library.krn_last_error().decode())

    def handle(self, owner: ExitStack, kind: str, name: str, *arguments: object) -> c_void_p:
        function = self.library["krn_" + name]
        function.restype = c_void_p
        if not (made := c_void_p(function(*arguments))):
            raise Refused(self.library.krn_last_error().decode())
        owner.callback(self.library[f"krn_{kind}_free"], made)
        return made

    def run(self, program: Program, setting: Setting) -> list[Outcome]:
        if setting.device not in self.devices:
            self.devices[setting.device] = self.handle(ExitStack(), "device", "device_open", setting.device.encode())
        device = self.devices[setting.device]
        options = Options(
            subgroup_size=setting.subgroup_size, no_cache=1, no_fuse=not setting.fuse, no_optimise=not setting.optimise
        )
        outcomes: list[Outcome] = []
        with ExitStack() as owner:
            module = self.handle(owner, "module", "jit", device, program.source.encode(), ctypes.byref(options))
            kernel = self.handle(owner, "kernel", "module_kernel", module, b"main")
            for call in program.calls:
                try:
                    outcomes.append(self.call(owner, device, kernel, call))
                except Refused as failure:
                    outcomes.append(str(failure))
        return outcomes

    def call(self, owner: ExitStack, device: c_void_p, kernel: c_void_p, call: Call) -> Outcome:
        uploaded: dict[int, c_void_p] = {}
        passed = []
        for argument in call.arguments:
            value, storage, kind = argument.value, argument.storage, type_of(argument.value.dtype)
            if storage is None:
                passed.append(CArgument(None, value.ctypes.data, kind))
                continue
            if id(storage) not in uploaded:
                content = c_void_p(storage.ctypes.data), c_size_t(storage.nbytes)
                uploaded[id(storage)] = self.handle(
                    owner, "array", "array_upload", device, kind, *sizes([storage.size]), *content
                )
            info = (c_void_p * 32)()
            self.status("array_describe", uploaded[id(storage)], info)
            start = c_void_p((info[0] or 0) + argument.offset * storage.itemsize)
            layout = *sizes(list(value.shape)), sizes(argument.strides)[1]
            view = self.handle(owner, "array", "array_wrap", device, start, kind, *layout, None, None)
            passed.append(CArgument(view, None, kind))
        try:
            self.status("kernel_call", kernel, None, c_size_t(len(passed)), (CArgument * len(passed))(*passed))
        finally:
            self.status("device_synchronize", device)
        results = {}
        for argument in call.arguments:
            if argument.written and argument.storage is not None:
                after = np.empty_like(argument.storage)
                content = c_void_p(after.ctypes.data), c_size_t(after.nbytes)
                self.status("array_read", uploaded[id(argument.storage)], *content)
                results[argument.name] = after
        return results


def serve(path: Path, connection: Connection) -> None:
    library = Library(path)
    while True:
        program, setting = connection.recv()
        try:
            connection.send(library.run(program, setting))
        except Refused as failure:
            connection.send([str(failure)] * len(program.calls))


class Runner:
    def __init__(self, library: Path, patience: float) -> None:
        self.library = library
        self.patience = patience
        self.start()

    def start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.child = multiprocessing.get_context("fork").Process(target=serve, args=(self.library, theirs), daemon=True)
        self.child.start()
        theirs.close()

    def run(self, program: Program, setting: Setting) -> list[Outcome]:
        self.connection.send((program, setting))
        ending = "a hang"
        if self.connection.poll(self.patience):
            try:
                outcomes: list[Outcome] = self.connection.recv()
                return outcomes
            except EOFError:
                ending = "a crash"
        self.child.kill()
        self.child.join()
        self.start()
        return [ending] * len(program.calls)
