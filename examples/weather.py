"""Four statistics for each station in one pass, from lines such as `Oslo;-3.5`."""

from mrpipe import folds, mapreducer


def reading(_, line):
    station, degrees = line.split(";")
    yield station, float(degrees)


summary = folds.together(low=folds.min, mean=folds.mean, high=folds.max, readings=folds.count)
job = mapreducer(reading, summary, name="summarize")

data = dict(enumerate(["Oslo;-3.5", "Lima;19.0", "Oslo;4.5", "Pune;31.5", "Lima;22.0", "Oslo;2.0"]))

if __name__ == "__main__":
    for station, statistics in job(data).items():
        print(station, statistics)
