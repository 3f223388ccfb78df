from pathlib import Path

import nbclient
import nbformat
import pytest


@pytest.mark.long
def test_the_notebook_runs_and_shows_its_tables_and_charts():
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "notebook" / "groceries.ipynb", 4)
    nbclient.NotebookClient(notebook).execute()
    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    plan, release = (each["text/html"] for each in shown if "text/html" in each)
    assert "smallest key within 5%" in plan
    assert "DRUG GM" in release
    assert sum("image/png" in each for each in shown) == 2
