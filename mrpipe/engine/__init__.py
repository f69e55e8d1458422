"""The one engine. Executors only run its tasks.

The interpreter turns a plan into passes, and a pass runs in two phases. Map tasks read splits of
the input, send each record through the pass's steps, group and combine what the last mapper emits,
and route the groups to partitions by key. Reduce tasks each take one partition, join the groups of
equal keys in input order, and reduce them.

Every row carries its *order*: its position among all that the map phase wrote. A group's order is
that of its first row, so sorting by order restores first-emission order. Reduce tasks drop their
results into buckets of consecutive orders, and the next pass reads those as it would read a dict.

Splits are the only cuts that user code can see, and they depend on the input alone (`cuts.py`).
All else is free, and follows the worker count, the clock and the memory budget: how many splits
make a task, when a task writes a block, and how many partitions and buckets there are.

The caller never opens a block between passes. It holds their handles, and gives them to tasks.
"""
