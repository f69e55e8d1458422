"""Distributed sort, from the MapReduce paper: records by their first ten characters."""

from mrpipe import sort_by


def first_ten(_, record):
    return record[:10]


# Records with the same sort key keep their order. For more than fit in memory, give the executor
# `memory=`, and write the result with `job.run(read_text(paths), into=to_jsonl(folder))`.
job = sort_by(first_ten)

data = {
    1: "2024-03-09 rain",
    2: "2023-11-30 snow",
    3: "2024-03-09 hail",
    4: "2024-01-17 fog",
    5: "2022-07-04 sun",
}

if __name__ == "__main__":
    for number, record in job(data).items():
        print(number, record)
