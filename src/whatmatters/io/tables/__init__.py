"""Tables as people save them: CSV and its relatives, Excel and Parquet."""

from whatmatters.io.tables.read import TableFile, read_table

__all__ = ["TableFile", "read_table"]
