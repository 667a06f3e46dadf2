"""Tables with a row per step.

``files`` and ``header`` find the table, and ``table``, ``cells`` and ``dates`` hold and read its values. ``tidy``
removes what is no data. ``names``, ``roles`` and ``patterns`` say what each column is. ``order`` and ``episodes`` line
the rows up, and ``reading`` makes the log.
"""
