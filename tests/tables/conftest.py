import openpyxl
import pytest


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a table file, and give its path."""

    def save(content, encoding="utf-8", name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def workbook(tmp_path):
    """Write a workbook of these sheets, after `edit` has had its way with it."""

    def workbook(edit=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        edit(book)
        book.save(tmp_path / "table.xlsx")
        return tmp_path / "table.xlsx"

    return workbook
