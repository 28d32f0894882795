"""Words how a trace ended."""

from __future__ import annotations

import os
import signal

from tensorsight.core import endings
from tensorsight.core.endings import Ending

_GIVE_A_CALL = "give a call with --call, or in a comment above it: `# tensorsight: trace {subject}(...)"
_BAD_TARGETS = {
    "not callable": "`{subject}` is not a class or function of {detail}",
    "needs arguments": f"`{{subject}}` needs arguments ({{detail}}); {_GIVE_A_CALL}`",
    "cannot be built": f"found no way to build `{{subject}}`{{detail}}; {_GIVE_A_CALL}(...)`",
    "invalid": "the call `{subject}` is not valid Python: {detail}",
    "not a call": "`{subject}` is not a call; write it like `Net(8)(torch.randn(2, 8))`",
    "only builds": "`{subject}` only builds the module; add its input, as in `{subject}(torch.randn(...))`",
    "fails": "the call fails: {detail}",
}
_OTHER_CAUSES = {
    "placeholder": "it was given {subject}",
    "missing package": "it was given a value from {subject}, which is not installed",
    "inert package": "it was given a value from a package that is inert in a trace",
    "star import": "it may come from {subject}, which is not installed",
    "stand-in": "this may come from a stand-in",
    "hollow tensors": "this may come from the made-up values of hollow tensors",
}


def reason_for(ending: Ending) -> str:
    match ending:
        case endings.Completed():
            return "the program reached its end"
        case endings.Raised(error, message):
            return f"{error}: {message}" if message else error
        case endings.SavedTensorOverwritten():
            return "backward fails: a tensor that it needs was overwritten"
        case endings.Exited(code):
            return f"the program called sys.exit({code})"
        case endings.ArgumentsRejected():
            return (
                "argparse rejected the arguments; give them after `--`, or in a `# tensorsight: args` comment"
            )
        case endings.WaitsForInput():
            return "the program waits for input(), which a trace cannot give"
        case endings.BadSyntax(message):
            return f"syntax error: {message}"
        case endings.ImportFailed(raised, python):
            return f"{reason_for(raised)} in {python}"
        case endings.DataMissing(cause, model):
            example = f", as in `tensorsight trace {model}`" if model else ""
            return f"{reason_for(cause)}. Without the data, trace the model's class{example}"
        case endings.Refused(action, why):
            return f"Tensorsight refused {action}: {why}"
        case endings.NeedsGpu(needed):
            return needed if isinstance(needed, str) else reason_for(needed)
        case endings.OutOfMemory(raised):
            return f"out of memory: {reason_for(raised)}"
        case endings.ModelTooLarge(megabytes):
            return f"the model is too large for the limit of {megabytes:g} MB (`memory-limit`)"
        case endings.HollowTensorSaved():
            return "hollow tensors have no values to save"
        case endings.GuessDoesNotFit(raised):
            return f"a guessed input does not fit: {reason_for(raised)}"
        case endings.Inconclusive(inner, other_cause, subject):
            return f"{reason_for(inner)} ({_OTHER_CAUSES[other_cause].format(subject=subject)})"
        case endings.AfterShortenedLoop(inner):
            return f"{reason_for(inner)} (this may come from a shortened loop)"
        case endings.TimeLimit(seconds):
            return f"the time limit of {seconds:g} s was reached (the `timeout` setting)"
        case endings.MemoryLimit(megabytes):
            return f"out of memory: the limit of {megabytes:g} MB was reached (`memory-limit`)"
        case endings.Cancelled():
            return "cancelled"
        case endings.ProcessEnded(status):
            return _process_ended(status)
        case endings.SourceChanged(path):
            return f"{os.path.basename(path)} changed on disk while it was traced; trace again"
        case endings.InternalError(raised):
            return f"internal error in Tensorsight, not in your program: {reason_for(raised)}"
        case endings.BadTarget(problem, subject, detail):
            return _BAD_TARGETS[problem].format(subject=subject, detail=detail)
        case endings.BadFile(path, what):
            return f"{os.path.basename(path)}: {what}"
        case endings.NoGpu(gpu):
            return "`cuda` was asked for, but torch sees no GPU" + (
                f" with `gpu` set to {gpu}" if gpu else ""
            )
        case endings.NoWorker(what):
            return what
        case endings.NotStarted(inner):
            return reason_for(inner)


def _process_ended(status: int) -> str:
    if status >= 0:
        return f"the program ended its process with status {status}"
    if -status == getattr(signal, "SIGKILL", None):
        return "the program was killed (SIGKILL), perhaps by the system for lack of memory"
    return f"the program crashed in native code: {signal.strsignal(-status) or f'signal {-status}'}"
