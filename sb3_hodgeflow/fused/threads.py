"""Matrices this small are multiplied fastest by one thread, and idle workers would spin on the other cores."""

from functools import cache
from typing import Any

import torch as th
from threadpoolctl import ThreadpoolController


@cache
def _pools() -> list[Any]:
    return ThreadpoolController().lib_controllers


class one_thread:
    """Context in which BLAS and OpenMP use one thread. It costs a tenth of ``threadpool_limits``."""

    def __enter__(self) -> None:
        th.get_num_threads()  # PyTorch sets OpenMP's count on its first use in a thread, which must come first.
        # A pool that is at 1 is left alone, so that concurrent users cannot "restore" each other's limit.
        self._limited = [(pool, count) for pool in _pools() if (count := pool.get_num_threads() or 1) > 1]
        for pool, _ in self._limited:
            pool.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        for pool, count in self._limited:
            pool.set_num_threads(count)
