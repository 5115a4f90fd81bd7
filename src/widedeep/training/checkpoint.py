"""Saving the state between legs, so that a killed run can go on and end with the same model."""

import hashlib
import os
import time

import msgspec

from widedeep import store
from widedeep.data.output import checked_path
from widedeep.errors import WideDeepError
from widedeep.messages import say
from widedeep.training.state import Position, State

_MOST_OVERHEAD = 0.1  # the share of the run that may go to writing


class _Saved(msgspec.Struct):
    run: str
    position: Position


class Checkpoint:
    """The data is read and encoded again on resuming: that is deterministic, and so need not be saved."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        folder = checked_path(folder, "the `checkpoint` folder")
        self._file, self._finished = folder / "checkpoint.safetensors", folder / "finished"
        self._run, self._mode, self._due = "", 0o600, 0.0
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WideDeepError(f"Cannot make the `checkpoint` folder {folder}: {error.strerror}.") from None

    def resume(self, state: State, run: object, mode: int) -> State:
        """Load what an earlier try at this run saved. `run` is anything JSON can hold that tells runs apart."""
        self._run, self._mode = hashlib.sha256(msgspec.json.encode(run)).hexdigest(), mode
        if not self._file.exists():
            return state
        saved, tensors = store.read(self._file, _Saved)
        if saved.run != self._run:
            if self._finished.exists():
                return state
            raise WideDeepError(
                f"{self._file.parent} holds the checkpoint of an unfinished run with other data or options. "
                "Give those again to resume it, or empty the folder, or choose another `checkpoint`."
            )
        state.copy_from({name: tensors.pop(name) for name in state.arrays()})
        state.position = saved.position
        state.best = {name.removeprefix("best/"): each for name, each in tensors.items()}
        say(f"Resuming from the checkpoint in {self._file.parent}, after {saved.position.steps:,} steps.")
        return state

    def save(self, state: State) -> None:
        began = time.monotonic()
        if began >= self._due:
            best = {f"best/{name}": array for name, array in state.best.items()}
            store.write(self._file, _Saved(self._run, state.position), state.arrays() | best, self._mode)
            self._finished.unlink(missing_ok=True)
            self._due = began + (time.monotonic() - began) / _MOST_OVERHEAD

    def finish(self) -> None:
        """Let another run take the folder. The state stays, in case the model is lost before it is saved."""
        self._finished.touch()
