"""The user's rows, kept in the kind of object and the dtypes that the model expects."""

from whatmatters.data.table.base import Table
from whatmatters.data.table.frames import TextTable, frame_of
from whatmatters.data.table.wrap import MAX_FEATURES, as_table

__all__ = ["MAX_FEATURES", "Table", "TextTable", "as_table", "frame_of"]
