"""Non-cryptographic digests of weights, to invalidate the caches that are derived from them."""

import numpy as np

from hf_han.kernels.jit import cast_address, jit_helper, jit_kernel, prefetch


@jit_helper
def _hash_buffer(address: int, byte_count: int, salt: np.uint64) -> np.uint64:
    """Hash `byte_count` bytes, a multiple of 4, with a key per offset. 32-bit products vectorise on every target."""
    words, shift = cast_address(address, np.uint64), np.uint64(32)
    digest = key = salt * np.uint64(0xD6E8FEB86659FD93)
    for i in range(byte_count // 8):
        key += np.uint64(0x9E3779B97F4A7C15)
        mixed = words[i] ^ key
        digest += (mixed & np.uint64(0xFFFFFFFF)) * (mixed >> shift) + mixed
    return digest + cast_address(address + byte_count - 4, np.uint32)[0] * np.uint64(0x9E3779B97F4A7C15)


@jit_kernel
def hash_buffers(buffers: np.ndarray) -> np.int64:
    """Return a 64-bit digest of `buffers`, which holds all their addresses, then all their sizes in bytes."""
    digest = np.uint64(1)
    for i in range(len(buffers) // 2):
        digest = _hash_buffer(buffers[i], buffers[len(buffers) // 2 + i], digest)
    return np.int64(digest)


@jit_kernel
def find_stale_rows(
    ids: np.ndarray,
    address: int,
    byte_count: int,
    salt: int,
    row_digests: np.ndarray,
    seen: np.ndarray,
    stale: np.ndarray,
) -> int:
    """Write (id, digest) to `stale` for each row in `ids` whose digest differs from `row_digests`; return the count.

    The rows start at `address` and have `byte_count` bytes each. `seen` is zeroed scratch, one byte per row.
    """
    unique_count = stale_count = 0
    for i in range(len(ids)):
        stale[unique_count, 0] = ids[i]
        unique_count += 1 - seen[ids[i]]
        seen[ids[i]] = 1
    for i in range(unique_count):
        row, prefetch_row = stale[i, 0], stale[min(i + 4, unique_count - 1), 0]
        for j in range(0, byte_count, 64):
            prefetch(cast_address(address + prefetch_row * byte_count + j, np.uint32))
        digest = np.int64(_hash_buffer(address + row * byte_count, byte_count, np.uint64(salt)))
        if digest != row_digests[row]:
            stale[stale_count, 0], stale[stale_count, 1] = row, digest
            stale_count += 1
    return stale_count
