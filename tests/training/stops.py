"""Stopping a language run, and what it leaves."""

import signal

from dualprocess.training.loop import LanguageLoop


def contents(out):
    found = [*out.glob("*.csv"), *out.glob("**/model.safetensors")]
    return {file.relative_to(out): file.read_bytes() for file in found}


def stopping(patch, how, at, run=None):
    """Call `how` in step `at`, before its end is recorded."""
    end = LanguageLoop.on_step_end

    def stop(self, args, state, control, **kwargs):
        if state.global_step == at and run in (None, self._run.name):
            how()
        return end(self, args, state, control, **kwargs)

    patch.setattr(LanguageLoop, "on_step_end", stop)


def interrupt():
    signal.raise_signal(signal.SIGINT)


def crash():
    raise KeyboardInterrupt
