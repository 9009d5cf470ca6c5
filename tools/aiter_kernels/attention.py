"""Decoding by multi-head latent attention (MLA) in fp8, from a paged cache: softmax(Q @ K.T) @ V in bf16.

The kernels round the softmax's weights to fp8, which would hide small errors behind a wide tolerance. So the
scores are integers at most 9 apart, and the scale makes the exponential's base 2. Every weight is then a
power of two that fp8 holds, and only the rounding of the result to bf16 is left.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy.typing import NDArray

from aiter_kernels import Problem

KEY, VALUE = 576, 512  # elements; a token's value is the start of its key
QUERY_STRIDE = 768
PAGE = 64  # tokens
TERMS = 9  # in a score; the smallest fp8 number is 2**-9
QUERY_SCALE, CACHE_SCALE = 0.75, 1.25


class Mla(NamedTuple):
    heads: int
    queries: int  # the latest tokens; each sees none that follows it
    tiling: str
    tokens: int  # enough to go round the main loop and through every buffer in LDS, and part of a page


KERNELS = (
    Mla(64, 1, "16mx4_64nx1_np", 424),  # It has K=128 WMMAs, which the rewrite splits.
    Mla(16, 4, "16mx4_64nx1_np", 424),
    Mla(8, 1, "8mx1_32nx4_np_3p", 1448),
    Mla(8, 2, "8mx2_32nx4_np_3p", 1448),
    Mla(8, 3, "8mx3_32nx4_np_3p", 1448),
    Mla(8, 4, "8mx4_32nx4_np_3p", 1448),
    Mla(16, 1, "16mx1_32nx4_np_3p", 1448),
    Mla(16, 2, "16mx2_32nx4_np_3p", 1448),
    Mla(32, 1, "32mx1_32nx4_np_3p", 1448),
)


def problems(full: bool) -> Iterator[Problem]:
    return map(_problem, KERNELS if full else KERNELS[:1])


def _problem(mla: Mla) -> Problem:
    random, rows, pages = np.random.default_rng(0), mla.queries * mla.heads, math.ceil(mla.tokens / PAGE)
    queries = np.zeros((rows, QUERY_STRIDE))
    columns = random.permutation(KEY)[: rows * TERMS].reshape(rows, TERMS)  # 64 rows use every column
    np.put_along_axis(queries, columns, random.choice([-1, 1], columns.shape), axis=1)
    keys = random.choice([-0.5, 0.5], (mla.tokens, KEY))
    page_table = random.permutation(pages).astype(np.int32)
    expected = _attention(mla, queries[:, :KEY], keys)
    arguments = {
        "result": np.full((rows, VALUE), np.nan, bfloat16),
        "log of each softmax's sum": np.zeros(rows, np.float32),
        "queries": queries.astype(float8_e4m3fn),
        "cache": _paged(keys, page_table),
        "each sequence's range of the page table": np.array([0, pages], np.int32),
        "page table": page_table,
        "tokens in the last page": np.array([mla.tokens % PAGE], np.int32),
        "each sequence's range of queries": np.array([0, mla.queries], np.int32),
        "scale of the queries": np.array([QUERY_SCALE], np.float32),
        "scale of the cache": np.array([CACHE_SCALE], np.float32),
        "splits that were used": np.zeros(1, np.int32),
        "whether the result is bf16": 1,
        "scale of the scores": math.log(2) / (QUERY_SCALE * CACHE_SCALE),
        "rows": rows,
        "splits": 1,
        "stride of pages": PAGE * KEY,
        "log2 of the tokens in a page": int(math.log2(PAGE)),
        "stride of sequences of queries": rows * KEY,
        "whether to count the splits": 0,
    }
    return Problem(
        f"mla_a8w8_qh{mla.heads}_1tg_{mla.tiling}.co",
        list(arguments.values()),
        {"block": 128},
        lambda arguments: arguments[0],
        expected,
        np.abs(expected) * 2**-8 + 1e-6,  # half a step of bf16, and the error of sums in f32
    )


def _attention(mla: Mla, queries: NDArray[Any], keys: NDArray[Any]) -> NDArray[Any]:
    positions = np.arange(mla.tokens - mla.queries, mla.tokens).repeat(mla.heads)
    weights = 2 ** (queries @ keys.T) * (np.arange(mla.tokens) <= positions[:, None])
    return weights / weights.sum(axis=1, keepdims=True) @ keys[:, :VALUE] * CACHE_SCALE


def _paged(keys: NDArray[Any], page_table: NDArray[np.int32]) -> NDArray[Any]:
    """A page holds its tokens' values, then the rest of their keys. Unused places hold NaN."""
    pages = len(page_table)
    padded = np.pad(keys, ((0, pages * PAGE - len(keys)), (0, 0)), constant_values=np.nan)
    cache = np.empty((pages, PAGE * KEY), float8_e4m3fn)
    cache[page_table] = np.hstack([part.reshape(pages, -1) for part in np.hsplit(padded, [VALUE])])
    return cache
