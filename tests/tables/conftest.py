import io

import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def save_sheet(save):
    """Writes rows to a workbook, with some ranges merged and some lone cells, and returns its path."""
    import openpyxl

    def save_sheet(rows, merged=(), **cells):
        book, buffer = openpyxl.Workbook(), io.BytesIO()
        for row in rows:
            book.active.append(row)
        for cell_range in merged:
            book.active.merge_cells(cell_range)
        for place, value in cells.items():
            book.active[place] = value
        book.save(buffer)
        return save(buffer.getvalue(), "table.xlsx")

    return save_sheet
