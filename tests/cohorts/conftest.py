from tests.tables.conftest import save, workbook

__all__ = ["save", "workbook"]
