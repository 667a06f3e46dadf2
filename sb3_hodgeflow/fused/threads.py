"""Matrices this small are multiplied fastest by one thread, and idle workers would spin on the other cores."""

from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _pools() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class one_thread:
    """Context in which BLAS uses one thread. It costs a tenth of ``threadpool_limits``."""

    def __enter__(self) -> None:
        # A pool that is at 1 is left alone, so that concurrent users cannot "restore" each other's limit.
        self._limited = [(pool, count) for pool in _pools() if (count := pool.get_num_threads() or 1) > 1]
        for pool, _ in self._limited:
            pool.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        for pool, count in self._limited:
            pool.set_num_threads(count)
