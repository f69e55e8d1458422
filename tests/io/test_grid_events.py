from pathlib import Path

import duckdb
import pytest

from examples import grid_events

QUERY = """
    select dayname(start), avg(epoch(restored - start)) / 3600
    from 'grid/events/*.parquet' where customers > 0 group by 1
"""


def test_the_example_agrees_with_duckdb_and_leaves_its_result_and_chart(capsys, processes):
    grid_events.main("grid", files=3, rows=5000)
    assert "The answers are identical: True" in capsys.readouterr().out
    assert Path("grid/times.png").read_bytes().startswith(b"\x89PNG")
    stored = dict(duckdb.sql("from 'grid/result/*.parquet'").fetchall())
    assert len(stored) == 7
    assert stored == pytest.approx(dict(duckdb.sql(QUERY).fetchall()), rel=1e-12)
    batches = grid_events.outages("grid/events").batches()
    assert grid_events.job(batches, executor=processes) == stored
