"""Sources and writers. The engine knows them only through `source.py` and `sink.py`."""
