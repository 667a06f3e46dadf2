"""Tables with a row per step.

``files`` and ``header`` find the table, and ``cells`` and ``dates`` read its values. ``tidy`` removes what is no data,
``roles`` says what each column is, ``order`` lines the rows up in time, and ``reading`` makes the log.
"""
