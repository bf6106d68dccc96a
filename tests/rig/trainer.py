"""A job with worker processes. On a signal it saves, which takes its workers, and it resumes from what it saved.

It does half of its steps, and the rest once FOLDER/finish exists. Its save goes on until FOLDER/slow has gone.
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

STEPS = 40

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("folder", type=Path)
parser.add_argument("--proc")
parser.add_argument("--signal", default="SIGTERM")
options = parser.parse_known_args()[0]
folder, checkpoint = options.folder, options.folder / "checkpoint"


def note(text):
    with (folder / "events").open("a") as events:
        print(text, file=events)


def show(pid):
    with contextlib.suppress(FileExistsError):
        if options.proc:
            os.symlink(f"/proc/{pid}", f"{options.proc}/{pid}")


def work(pipe, state):
    """It has no handler, so the stop signal kills it, and its part of the state is lost."""
    while True:
        if (step := pipe.recv()) is None:
            pipe.send(state)
        else:
            state = hashlib.sha256(f"{state} {step}".encode()).hexdigest()


def gather():
    for pipe in pipes:
        pipe.send(None)
    return [pipe.recv() for pipe in pipes]


def save():
    print("saving", flush=True)
    with (folder / "weights").open("wb", buffering=0) as weights:
        while (folder / "slow").exists():
            weights.write(bytes(2**17))
            time.sleep(0.02)
    time.sleep(0.2)  # for a signal that should not come
    checkpoint.write_text(json.dumps([step, gather()]))
    note(f"saved on {len(signals)} signal")


step, states = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, ["a", "b"])
note(f"started at {step}")
pipes, signals = [], []
for state in states:
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=work, args=(theirs, state), daemon=True)
    worker.start()
    theirs.close()
    pipes.append(ours)
    show(worker.pid)
held = b"x" * (8 << 20)
signal.signal(getattr(signal, options.signal), lambda number, _: signals.append(number))
show(os.getpid())
while step < STEPS and not signals:
    if step == STEPS // 2 and not (folder / "finish").exists():
        (folder / "halfway").touch()
        time.sleep(0.02)
        continue
    for pipe in pipes:
        pipe.send(step)
    step += 1
if signals:
    save()
else:
    print("result", *gather())
