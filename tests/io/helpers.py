from pathlib import Path

from mrpipe.io.source import refuse


def saved(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def by_splits(source, reject=refuse):
    """The records as workers read them."""
    return [record for split in source.splits() for record in split.read(reject)]


def values(source):
    """The values, which must be the same whether or not the source is cut."""
    records = by_splits(source)
    assert repr(records) == repr(list(source))
    return [value for _, value in records]
