from mrpipe import cogroup, concat, filter_items, folds, map_values, mapreducer, pipeline, trace

TEXT = {1: "to be or", 2: "not to be"}


def same(key, value):
    return [(key, value)]


count = mapreducer(lambda _, line: [(word, 1) for word in line.split()], folds.sum)
add = mapreducer(same, folds.sum)


def test_why_goes_through_a_lazy_input_to_its_own_records():
    t = trace(map_values(str), TEXT | count)
    assert len(t.stages) == 2
    assert (t.why("to"), t.why("not")) == ([1, 2], [2])


def test_why_tells_the_inputs_of_concat_apart():
    long = filter_items(lambda _, line: len(line) > 8)
    t = trace(add, concat(TEXT | long | count, {"to": 5, "x": 1}, {7: "x to"} | count))
    assert t.result == {"not": 1, "to": 7, "be": 1, "x": 2}
    assert (t.why("to"), t.why("x"), t.why("be")) == ([2, "to", 7], ["x", 7], [2])


def test_why_goes_through_a_lazy_side():
    sides = {"a": TEXT | count, "b": concat({"or": 1}, {5: "not"} | count)}
    t = trace(cogroup(a=same, b=same), sides)
    assert t.result == cogroup(a=same, b=same)(sides)
    assert (t.why("or"), t.why("not")) == ([("a", 1), ("b", "or")], [("a", 2), ("b", 5)])
    assert "to be or" in str(t) and "to be or" in t.html()


def test_a_plain_step_may_return_a_lazy_source():
    t = trace(pipeline(lambda d: concat(d | count, d | count), add), TEXT)
    assert (t.result["to"], t.why("not")) == (4, [1, 2])
