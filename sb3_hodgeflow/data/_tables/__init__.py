"""Tables with a row per step.

``files`` and ``header`` find the table, and ``cells`` and ``dates`` read its values. ``tidy`` removes what is no data,
``roles`` and ``patterns`` say what each column is, ``order`` and ``episodes`` line the rows up, and ``reading`` makes
the log.
"""
