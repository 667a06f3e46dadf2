"""The machinery behind ``hodgeflow report``. The command and its files are the public interface.

``measures`` applies ``statistics`` to stored runs; ``findings``, ``tables`` and ``figures`` present the result, and
``files`` writes it.
"""

__all__: list[str] = []
