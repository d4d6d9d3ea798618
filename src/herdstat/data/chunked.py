"""Quick work on Arrow's text columns, a chunk at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import pyarrow as pa

_ROWS_WORTH_THREADS = 200_000


def map_chunks(work: Callable[[pa.Array, int], None], cells: pa.ChunkedArray) -> None:
    """Call `work(chunk, its first row)` on all chunks. Arrow releases the GIL, so threads help."""
    starts = accumulate(map(len, cells.chunks), initial=0)
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        list((threads.map if len(cells) >= _ROWS_WORTH_THREADS else map)(work, cells.chunks, starts))


def dictionary_encoded(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    """Values are numbered in the order in which they first occur."""
    if len(cells) < _ROWS_WORTH_THREADS:
        return (cells.chunk(0) if cells.num_chunks == 1 else pa.concat_arrays(cells.chunks)).dictionary_encode()
    with ThreadPoolExecutor(2) as threads:
        halves = threads.map(pa.ChunkedArray.dictionary_encode, (cells[: len(cells) // 2], cells[len(cells) // 2 :]))
        return pa.concat_arrays([half.combine_chunks() for half in halves])


def may_hold(cells: pa.ChunkedArray, *signs: bytes) -> bool:
    """False only if no cell holds one of these. A slice shares its bytes with the cells around it."""
    texts = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks if len(chunk))
    return any(sign in text for text in texts for sign in signs)


def translated(chunk: pa.Array, table: bytes) -> pa.Array:
    """As `bytes.translate` on every cell, many times as fast as Arrow's own replacement."""
    validity, offsets, text = chunk.buffers()
    buffers = [validity, offsets, pa.py_buffer(text.to_pybytes().translate(table))]
    return pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset)
