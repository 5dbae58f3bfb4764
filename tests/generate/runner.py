"""Runs programs through the Python package, in a child process, so that a crash or a hang is a result like any other."""

import multiprocessing
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from programs import DTYPES, Call, Data, Program

# For each call, the written arguments or the text of its failure.
Outcome = dict[str, Data] | str


@dataclass(frozen=True)
class Setting:
    device: str
    fuse: bool = True
    optimise: bool = True
    subgroup_size: int = 0
    fp: str = "default"

    def __str__(self) -> str:
        flags = " --no-fuse" * (not self.fuse) + " --no-optimise" * (not self.optimise)
        return self.device + flags + f" --fp {self.fp} --subgroup-size {self.subgroup_size}" * (self.fp != "default")


def run_call(krn: Any, device: Any, kernel: Any, call: Call) -> Outcome:
    def upload(data: Data) -> Any:
        kind = "bf16" if data.dtype == DTYPES["bf16"] else data.dtype
        array = krn.empty(data.shape, kind, device)
        array.frombytes(data.tobytes())
        return array

    storages = {id(each.storage): each.storage for each in call.arguments if each.storage is not None}
    uploaded = {key: upload(storage) for key, storage in storages.items()}
    passed = []
    for argument in call.arguments:
        if argument.storage is None:
            passed.append(upload(argument.value))
            continue
        whole = uploaded[id(argument.storage)]
        start = whole.address + argument.offset * whole.dtype.size
        passed.append(krn.wrap(start, argument.value.shape, whole.dtype, device, strides=argument.strides, owner=whole))
    try:
        kernel(*passed)
    finally:
        device.synchronize()
    return {
        argument.name: np.frombuffer(uploaded[id(argument.storage)].tobytes(), argument.storage.dtype)
        for argument in call.arguments
        if argument.written and argument.storage is not None
    }


def run_program(krn: Any, program: Program, setting: Setting) -> list[Outcome]:
    device = krn.device(setting.device)
    options = {"subgroup_size": setting.subgroup_size, "fuse": setting.fuse, "optimise": setting.optimise}
    kernel = krn.jit(program.source, device=device, cache=False, fp=setting.fp, **options).main
    outcomes: list[Outcome] = []
    for call in program.calls:
        try:
            outcomes.append(run_call(krn, device, kernel, call))
        except krn.Error as failure:
            outcomes.append(str(failure))
    return outcomes


def serve(library: Path, connection: Connection) -> None:
    """With the Python package that was built beside the library."""
    sys.path.insert(0, str(library.parents[1] / "python"))
    import krn

    while True:
        program, setting = connection.recv()
        try:
            connection.send(run_program(krn, program, setting))
        except krn.Error as failure:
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
