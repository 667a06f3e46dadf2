"""The machinery behind ``hodgeflow compare``. The command and its files are the public interface.

``suite`` turns a description into a ``plan``, and ``runner`` sends what the ``store`` lacks to this machine or to a
``cluster``. Each run has one of the ``processes`` to itself. Only those import ``training``, and with it RL Zoo.
"""
