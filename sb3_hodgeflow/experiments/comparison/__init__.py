"""The machinery behind ``hodgeflow compare``. The command and its files are the public interface.

``suite`` turns a description into a ``plan``, ``runner`` sends what the ``store`` lacks to this machine or to a
``cluster``, and ``launcher`` gives each run a process of its own. Only those processes import ``training``, and
with it RL Zoo.
"""

__all__: list[str] = []
