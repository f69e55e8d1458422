"""`Dask`: starting a cluster, the connection to it, and what stays on its workers."""
