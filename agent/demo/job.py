"""A batch job: a checksum over the numbers on its input. It saves on SIGTERM, and resumes from what it saved."""

import json
import signal
import sys
import zlib
from pathlib import Path

if __name__ == "__main__":
    checkpoint, size_bytes = Path(sys.argv[1]), int(sys.argv[2])
    done, checksum = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0)

    def save(*_: object) -> None:
        checkpoint.write_text(json.dumps([done, checksum]))
        print(f"nightly-batch: saved after {done} items", flush=True)
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    if done:
        print(f"nightly-batch: resuming after {done} items", flush=True)
    for line in sys.stdin:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # a line that has been read is finished first
        held = b"x" * size_bytes
        for item in line.split():
            done, checksum = done + 1, zlib.crc32(item.encode(), checksum)
        print(f"nightly-batch: {done} items done", flush=True)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    print(f"nightly-batch: finished, with the checksum {checksum:08x}", flush=True)
