"""Record which of amq's branches the tests take, in every process that they start.

This is coverage.py's tracer without the rest of coverage.py, whose import and database make a real `amq send` cost
fifteen times as much. Each process leaves a file in the folder that `RECORD_BRANCHES_IN` names, and `gather` turns
those into coverage.py's own data.

    python tests/branches.py install    Have every Python of this environment record while that variable is set.
    python tests/branches.py gather DIR Write `.coverage`, for `coverage report`.
"""

import atexit
import marshal
import os
import signal
import sys
import threading
import time

VARIABLE = "RECORD_BRANCHES_IN"
# Ends a process as SIGKILL does, but only once it has saved.
SAVE_AND_DIE = signal.SIGPROF
_SOURCE = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "amq", "")

taken = {}  # For each file, the steps from line to line, as the tracer packs them.
start_again = None  # While recording: a function that gives the calling thread a new tracer.


def _tracer_module(path):
    from importlib import machinery

    loader = machinery.ExtensionFileLoader("coverage.tracer", path)
    module = loader.create_module(machinery.ModuleSpec(loader.name, loader, origin=path))
    loader.exec_module(module)
    return module


def _trace_every_thread(tracing):
    global start_again

    def judge(filename, frame):
        verdict = tracing.CFileDisposition()
        verdict.original_filename = verdict.canonical_filename = verdict.source_filename = filename
        verdict.trace, verdict.file_tracer, verdict.has_dynamic_filename = filename.startswith(_SOURCE), None, False
        return verdict

    def start():
        tracers.append(tracer := tracing.CTracer())  # One that is freed while it is being replaced raises an error.
        tracer.data, tracer.trace_arcs = taken, True
        tracer.should_trace, tracer.should_trace_cache, tracer.check_include = judge, verdicts, lambda *_: True
        tracer.lock_data = tracer.unlock_data = int  # No Python code, in which an interrupt would be lost.
        tracer.warn = print
        tracer.concur_id_func = tracer.should_start_context = tracer.switch_context = None
        return tracer.start()

    def start_in_new_thread(frame, event, argument):
        sys.settrace(None)
        return start()(frame, event, argument)

    verdicts, tracers, start_again = {}, [], start
    threading.settrace(start_in_new_thread)
    start()


def record(tracer_path):
    if sys.gettrace():
        return  # Python reads a virtual environment's .pth files twice.
    folder = os.environ[VARIABLE]

    def save():
        steps = marshal.dumps({file: tuple(steps) for file, steps in taken.copy().items()})
        name = os.path.join(folder, f"{os.getpid()}-{time.time_ns()}")
        try:
            with open(f"{name}.part", "wb") as file:
                file.write(steps)
            os.rename(f"{name}.part", f"{name}.steps")
        except OSError:
            pass  # Some tests leave a process no right or room to write. That can only lower the figure.

    def saving_first(end):
        return lambda *arguments: (save(), end(*arguments))

    atexit.register(sys.settrace, None)  # Before the tracers are freed.
    atexit.register(save)
    os._exit, os.execv, os.execve = map(saving_first, (os._exit, os.execv, os.execve))
    signal.signal(SAVE_AND_DIE, saving_first(lambda *_: os.kill(os.getpid(), signal.SIGKILL)))
    _trace_every_thread(_tracer_module(tracer_path))


def pause():
    """Stop tracing the calling thread, until `start_again`."""
    if start_again:
        sys.settrace(None)


def install():
    import sysconfig

    from coverage import tracer

    load = f"sys.path.append({os.path.dirname(os.path.abspath(__file__))!r}), __import__('branches'), sys.path.pop()"
    line = f"import os, sys; os.environ.get({VARIABLE!r}) and ({load})[1].record({tracer.__file__!r})\n"
    with open(os.path.join(sysconfig.get_path("purelib"), "amq_test_branches.pth"), "w") as file:
        file.write(line)


def gather(folder):
    from pathlib import Path

    import coverage

    measuring = coverage.Coverage()
    measuring.start()
    import amq  # noqa: F401  Coverage saves nothing unless it has seen some of the source run.

    measuring.stop()
    for path in Path(folder).glob("*.steps"):
        for file, steps in marshal.loads(path.read_bytes()).items():
            measuring._collector.data.setdefault(file, set()).update(steps)
    measuring.save()


if __name__ == "__main__":
    install() if sys.argv[1] == "install" else gather(sys.argv[2])
