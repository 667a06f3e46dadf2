"""Threads that share out independent work. They sleep while there is none, and no result depends on their number."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import torch as th


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="hodgeflow")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A child has none of its parent's threads.


class Crew:
    """Work that is started in its ``with`` block is done when the block ends.

    It uses as many threads as PyTorch may, the caller's included. The caller does whatever no other thread has begun,
    so on a busy machine it does not wait for one to get a core.
    """

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], object]] = deque()
        self._helpers: list[Future] = []

    def __enter__(self) -> "Crew":
        return self

    def start(self, work: Callable[[], object]) -> None:
        """:param work: draws no random numbers, and changes nothing that other work in the block reads"""
        self._waiting.append(work)
        if len(self._helpers) < th.get_num_threads() - 1:
            with suppress(RuntimeError):  # No thread can be started, or Python is shutting down.
                self._helpers.append(_pool().submit(self._work))

    def _work(self) -> None:
        while True:
            try:
                work = self._waiting.popleft()
            except IndexError:
                return
            work()

    def __exit__(self, *error: object) -> None:
        try:
            self._work()
        finally:
            errors = [helper.exception() for helper in self._helpers if not helper.cancel()]
        for failure in filter(None, errors):
            raise failure
