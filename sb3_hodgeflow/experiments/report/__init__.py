"""The machinery behind ``hodgeflow report``. The command and its files are the public interface.

``measures`` turns stored runs into statistics; ``findings``, ``tables`` and ``figures`` present the result, and
``files`` writes it.
"""
