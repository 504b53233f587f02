"""Updates, aliases and side effects in branches and loops give what plain Python gives."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from control_support import agrees, assert_same

import assay

X = np.array([1.0, -2.0, 3.0, 0.5])
ROWS = np.arange(12.0).reshape(4, 3) / 7
BOTH_WAYS = (X,), (-X,)


@dataclass
class Tally:
    count: int


def test_filling_the_state_in_place():
    def program(flow, x, out, n):
        def body(state):
            i, target = state
            target[i] = x[i] * i + out[i - 1]
            return i + 1, target

        count, result = flow.while_loop(lambda state: state[0] < n, body, (0, out[::-1]))
        result[0] += 1
        return count, result

    agrees(program, *((X, np.ones(4), n) for n in (4, 2, 0)))


def test_updating_a_dict_of_state():
    def program(flow, x):
        def body(state):
            state["i"] += 1
            state["sum"] += x
            return state

        return flow.while_loop(lambda s: s["i"] < 3, body, {"i": 0, "sum": np.zeros(4)})

    agrees(program, (X,))


def test_updating_closed_over_arrays():
    def program(flow, counts, xs):
        local = np.zeros(3)

        def step(total, row):
            counts[1:] += row
            flow.cond(row[0] > 0.5, lambda: np.add(local, row, out=local), lambda: local)
            return total + counts.sum(), local

        return flow.scan(step, 0.0, xs), local

    agrees(program, (X, ROWS), (X, ROWS[:2]))


def test_a_branch_updates_its_operand():
    def program(flow, x):
        def clear(y):
            y[1:3] = 0
            return y

        result = flow.cond(x[0] > 0, clear, lambda y: y, x)
        result += 1
        return result * x

    agrees(program, *BOTH_WAYS)


def test_two_buffers_that_swap():
    def program(flow, x):
        def step(buffers, _):
            old, new = buffers
            new[1:] = old[:-1] + new[1:] / 2
            return (new, old), new.sum()

        return flow.scan(step, (x.copy(), np.ones(4)), length=5)

    agrees(program, (X,))


def _decay(flow, h, xs):
    def step(c, x):
        c *= 0.5
        return c + x, None

    return flow.scan(step, h, xs)[0]


def test_updating_the_state_and_returning_another_array():
    agrees(lambda flow, h, xs: _decay(flow, h.copy(), xs), (X[:3], ROWS))
    agrees(_decay, (X[:3], ROWS), falls_back="updates its first state in place")

    def looks_back(flow, xs):
        h = np.ones(3)
        return _decay(flow, h, xs) + h

    agrees(looks_back, (ROWS,), falls_back="updates its first state in place")


def test_the_result_of_a_loop_may_be_updated():
    def program(flow, x):
        start = x * 1
        result = flow.while_loop(lambda y: y[0] > 0.2, lambda y: y / 2, start)
        result += 1
        return result

    agrees(program, *BOTH_WAYS)


def test_a_view_or_a_row_as_the_result():
    agrees(lambda flow, x: flow.cond(x[0] > 0, lambda: x[:2], lambda: x[2:]) * 2, *BOTH_WAYS)
    agrees(lambda flow, xs: flow.scan(lambda last, x: (x, x - last), xs[0], xs), (ROWS,))


def writes_through_a_chosen_view(flow, x):
    flow.cond(x[0] > 0, lambda: x[:2], lambda: x[2:])[0] = 9


def writes_behind_a_chosen_view(flow, x):
    y = x * 1
    part = flow.cond(x[0] > 0, lambda: y, lambda: y * 2)
    y += 1
    return part


def writes_to_one_of_two_equal_results(flow, x):
    a, b = flow.cond(x[0] > 0, lambda: (x * 2,) * 2, lambda: (x * 2, x * 3))
    a += 1
    return b


def writes_after_a_loop_that_may_not_run(flow, x):
    flow.while_loop(lambda y: y[0] > 0.2, lambda y: y / 2, x)[1] = 9


def writes_to_the_last_row(flow, x):
    grid = np.outer(x, x)
    flow.scan(lambda _, row: (row, None), np.zeros(4), grid)[0][0] = 9
    return grid


def writes_to_a_row(flow, x):
    grid = np.outer(x, x)
    return flow.scan(lambda c, row: (c + np.negative(row, out=row), None), x, grid), grid


def writes_to_the_rows_to_come(flow, x):
    def step(c, value):
        x[-1] += value
        return c + value, None

    return flow.scan(step, 0.0, x)


def keeps_a_view_of_what_it_writes(flow, x):
    def step(part, _):
        x[:] += 1
        return x[:2], part.sum()

    return flow.scan(step, np.zeros(2), length=3)


def makes_two_leaves_one(flow, x):
    def step(state, _):
        state[0][0] += 1
        both = state[0] + state[1]
        return (both, both), None

    return flow.scan(step, (x.copy(), x.copy()), length=3)


def writes_in_the_test(flow, x):
    return flow.while_loop(lambda y: np.add(y, 1, out=y)[0] < 9, lambda y: y * 2, x * 0)


def appends(flow, x):
    log = []
    flow.scan(lambda c, value: (c, log.append(value)), 0, x)
    return log


def appends_and_then_raises(flow, x):
    log = []
    flow.cond(x[0] > 9, lambda: (log.append(1), x[9])[1], lambda: x[0])
    return log


def counts(flow, x):
    count = 0

    def bump():
        nonlocal count
        count += 1

    flow.cond(x[0] > 0, bump, lambda: None)
    return count


def sets_an_attribute(flow, x):
    tally = Tally(0)

    def step(c, _):
        tally.count += 1
        return c, tally.count

    return flow.scan(step, 0, x)


def changes_an_operand(flow, x):
    parts = {"x": x * 2}
    flow.cond(x[0] > 0, lambda p: p.update(x=x), lambda p: None, parts)
    return parts


def takes_from_an_iterator(flow, x):
    numbers = itertools.count()
    return flow.scan(lambda c, value: (c, value * next(numbers)), 0, x)


def branches_on_the_counter(flow, x):
    return flow.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * 2 if s[0] else -s[1]), (0, x))


def writes_to_what_elements_share(flow, x):
    total = np.zeros(())
    return flow.vmap(lambda value: np.add(total, value, out=total) * 1)(x)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (writes_through_a_chosen_view, "passed on unchanged"),
        (writes_behind_a_chosen_view, "passed on unchanged"),
        (writes_to_one_of_two_equal_results, "passed on unchanged"),
        (writes_after_a_loop_that_may_not_run, "passed on unchanged"),
        (writes_to_the_last_row, "passed on unchanged"),
        (writes_to_a_row, "updates its row"),
        (writes_to_the_rows_to_come, "shares memory"),
        (keeps_a_view_of_what_it_writes, "shares memory"),
        (makes_two_leaves_one, "shares memory"),
        (writes_in_the_test, "test of assay.while_loop updates"),
        (appends, "changes a Python object"),
        (appends_and_then_raises, "changes a Python object"),
        (counts, "assigns to a `nonlocal`"),
        (sets_an_attribute, "changes a Python object"),
        (changes_an_operand, "changes a Python object"),
        (takes_from_an_iterator, "uses an iterator"),
        (branches_on_the_counter, "Python needs the value"),
        (writes_to_what_elements_share, "other elements can see"),
    ],
)
def test_what_a_graph_cannot_say_runs_as_python(program, reason):
    agrees(program, *BOTH_WAYS, falls_back=reason)


def test_a_body_prints_once_a_turn(capsys):
    function = assay.jit(lambda x: assay.scan(lambda c, value: (c + value, print(value)), 0.0, x)[0])
    with pytest.warns(assay.AssayWarning, match="print"):
        assert function(X) == X.sum()
    assert capsys.readouterr().out.split() == list(map(str, X))


def test_each_turn_and_only_a_taken_branch_draws():
    def function(x, rng):
        def step(c, value):
            return c + assay.cond(value > 0, lambda: rng.random(2), lambda: np.zeros(2)), rng.normal()

        return assay.scan(step, np.zeros(2), x)

    fast, ours, theirs = assay.jit(function), np.random.default_rng(0), np.random.default_rng(0)
    with pytest.warns(assay.AssayWarning, match="host call"):
        for x in (X, -X):
            assert_same(fast(x, ours), function(x, theirs))
    assert ours.random() == theirs.random()
