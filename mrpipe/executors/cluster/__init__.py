"""The parts of `Dask`: starting a cluster, the link to it, and what stays on its workers."""
