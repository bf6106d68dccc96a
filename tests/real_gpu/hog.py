"""Takes GPU 0's memory with plain device allocations. Arguments: NAME START_MIB END_MIB MIB_PER_SECOND."""

import ctypes
import sys
import time

CHUNK_MIB = 64
OUT_OF_MEMORY = 2

start_mib, end_mib, mib_per_second = map(int, sys.argv[2:5])
cuda = ctypes.CDLL("libcuda.so.1")
device, context, address = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()


def call(function, *arguments):
    if status := getattr(cuda, function)(*arguments):
        print("out of memory" if status == OUT_OF_MEMORY else f"{function} failed with {status}", flush=True)
        sys.exit(1)


def take(mib):
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(mib << 20))


call("cuInit", 0)
call("cuDeviceGet", ctypes.byref(device), 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
call("cuCtxSetCurrent", context)
take(start_mib)
print("loaded", flush=True)
sys.stdin.readline()
began = time.monotonic()
for grown in range(0, end_mib - start_mib, CHUNK_MIB):
    time.sleep(max(0, began + grown / mib_per_second - time.monotonic()))
    take(CHUNK_MIB)
print("grown", flush=True)
sys.stdin.readline()
