"""Cut each user's clicks into visits. A visit ends after 30 minutes without a click."""

from mrpipe import mapreducer

LONGEST_PAUSE = 30


def visits(_, clicks):
    """The clicks come one at a time, earliest first, so they need not all fit in memory."""
    found = []
    for click in clicks:
        minute = click["minute"]
        if not found or minute - found[-1]["end"] > LONGEST_PAUSE:
            found.append({"start": minute, "end": minute, "entry": click["page"], "clicks": 0})
        found[-1]["end"] = minute
        found[-1]["clicks"] += 1
    return found


@mapreducer(reduce=visits, order_by="minute")
def sessions(_, click):
    yield click["user"], click


job = sessions

data = {
    1: {"user": "ann", "minute": 95, "page": "/help"},
    2: {"user": "bo", "minute": 10, "page": "/"},
    3: {"user": "ann", "minute": 20, "page": "/cart"},
    4: {"user": "ann", "minute": 5, "page": "/"},
    5: {"user": "bo", "minute": 40, "page": "/shop"},
}

if __name__ == "__main__":
    for user, own in job(data).items():
        print(user, own)
