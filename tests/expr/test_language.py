import math
from datetime import UTC, datetime, timedelta

import pytest

from temporal_rollouts.expr import ExprError, evaluate

DOCUMENT = {
    "ok": True,
    "n": 3.0,
    "none": None,
    "pods": [{"ms": 9, "in": "a"}, {"ms": 4, "in": "b"}],
}

VALUES = {
    "1 + 2 * 3 - 4 % 3": 6,
    "-2 ** 2": -4.0,
    "2 ^ 3 ** 2": 512.0,
    "2 ** -1": 0.5,
    "[7 / 2, -7 % 2, 1 / 0, -1 / 0, 10 ** 400]": [3.5, -1, math.inf, -math.inf, math.inf],
    "[0 / 0, (-8) ** 0.5]": [math.nan, math.nan],
    "9223372036854775807 + 1": -(2**63),
    "[0x1F, 0o17, 0b11, 010, 1_000, .5, 1e3]": [31, 15, 3, 10, 1000, 0.5, 1000.0],
    r"""'a\tb' + "\u00e9" + `\d`""": "a\tbé\\d",
    "1 /* one */ + 1 // two": 2,
    "true or false and false": True,
    "not true == false": True,
    "[false && 1 % 0 == 0, true || 1 % 0 == 0]": [False, True],
    "[0 < 2 < 3, 0 < 5 <= 3]": [True, False],
    "[1 == 1.0, [1] == [true], {a: 1} == {'a': 1.0}, 1 == nil]": [True, False, True, False],
    "[2 in 1..3, 4 not in [1], 'ok' in result, 1 in result.none]": [True, True, True, False],
    "'abc' matches '^a.c$' && 'abc' not contains 'x' && 'abc' endsWith 'c'": True,
    "[result.missing, result.none?.a.b, result.none?.[0]]": [None, None, None],
    "[result.none ?? 1, false ?? 1]": [1, False],
    "[result.pods[-1].in, result['n'], result.n == 'three']": ["b", 3.0, False],
    "[(1..5)[1:3], (1..5)[-1:], (1..5)[:result.n], 'abc'[1:9]]": [[2, 3], [5], [1, 2, 3], "bc"],
    "[false ? 1 : true ? 2 : 3, false ?: 4]": [2, 4],
    "if result.n > 5 { 'a' } else if result.n > 2 { 'b' } else { 'c' }": "b",
    "let x = 2; let index = x * x; index + x": 6,
    "result.pods | filter(.ms > 5) | map(.in) | len() + 1": 2,
    "[all([], # > 0), any([1], {# > 0}), one([1, 2], # > 0), none([1], # > 1)]": [
        True,
        True,
        False,
        True,
    ],
    "map([[1], [2, 3]], sum(#, # * 2) + #index)": [2, 11],
    "map([1], {a: #})": [{"a": 1}],
    "[reduce(1..4, #acc * #), reduce([], #acc + #, 7)]": [24, 7],
    "[find(1..5, # > 2), findLastIndex(1..5, # < 3), findLast(1..5, # > 9)]": [3, 1, None],
    "[count([true, false]), count(1..5, # > 1)]": [1, 4],
    "groupBy(1..3, # % 2)[1]": [1, 3],
    "[sortBy(result.pods, .ms)[0].in, sort([1, 3, 2], 'desc')]": ["b", [3, 2, 1]],
    "[max(1, [5, 2]), min([]), mean(1..4), median([9, 1, 2])]": [5, None, 2.5, 2.0],
    "[round(2.5), round(-2.5), ceil(1.1), floor(1), abs(-2)]": [3.0, -3.0, 2.0, 1.0, 2],
    "uniq(flatten(concat([1, [1.0]], [[true]])))": [1, True],
    "[first([]), last(1..3), get([1], 5), take(reverse(1..3), 1)]": [None, 3, None, [3]],
    "fromPairs(toPairs({a: 1})) == {a: 1} && keys({a: 1}) == ['a']": True,
    "[split('a,b,c', ',', 2), splitAfter('a,b', ',')]": [["a", "b,c"], ["a,", "b"]],
    "join([upper(trim(' a ')), repeat('b', 2), replace('cc', 'c', 'd')], '-')": "A-bb-dd",
    "[indexOf('abab', 'b'), lastIndexOf('abab', 'ab'), lastIndexOf('a', 'x')]": [1, 2, -1],
    "string([1.0, 1e21, 0.00001, nil, true, {a: 'b'}])": "[1 1e+21 1e-05 <nil> true map[a:b]]",
    "[int(-1.9), asInt('12'), asFloat('1e2'), type(1.0)]": [-1, 12, 100.0, "float"],
    "[fromJSON(toJSON({a: [1]})), fromBase64(toBase64('é'))]": [{"a": [1.0]}, "é"],
    "[bitand(6, 3), bitshl(1, 64), bitushr(-1, 63)]": [2, 0, 1],
    "duration('1h30m') * 2": timedelta(hours=3),
    "[string(duration('-90.5s')), duration('90m').Hours()]": ["-1m30.5s", 1.5],
    "date('2024-02-29T10:00:00.25Z') - duration('1h')": datetime(2024, 2, 29, 9, 0, 0, 250000, UTC),
    "date('2024-01-31').AddDate(0, 1, 0).Format('Mon Jan 2 2006')": "Sat Mar 2 2024",
    "date('2024-01-01 10:47:00').Truncate(duration('15m')).Minute()": 45,
    "date('Mar 05', 'Jan 02').Format('2 Jan')": "5 Mar",
    "date('2024-01-01').Weekday().String()": "Monday",
    "date('1970-01-01T02:00:00+01:00').Unix()": 3600,
    # Clocks went forward in that hour.
    "(date('10/03/24 1:30', '02/01/06 3:04', 'America/New_York') + duration('1h')).Hour()": 3,
}

ERRORS = {
    "true + 1": "invalid operation: bool + int",
    "true == 1": "invalid operation: bool == int",
    "'1' < 2": "convert with asFloat",
    "result.none < 1": "invalid operation: nil < int",
    "1.5 % 2": "invalid operation: float % int",
    "1 % 0": "division by zero",
    "1 && true": "&& needs bool, but got int",
    "!nil": "not needs bool, but got nil",
    "[] ? 1 : 2": "a condition needs bool",
    "filter([1], #)": "the predicate of filter needs bool",
    "[1][1]": "index out of range: 1 (array length is 1)",
    "result[0]": "a map key needs string",
    "result.missing.a": "cannot fetch a from nil",
    "'a'.__class__": "cannot fetch __class__ from string",
    "asInt('1.5')": '"1.5" is not an integer',
    "asInt(0 / 0)": "NaN",
    "asFloat(repeat('x', 99))": "a string of 99 characters is not a number",
    "sort([1, 'a'])": "invalid operation",
    "duration('1d')": "the units are h, m, s",
    "date('tomorrow')": "is not a time like",
    "timezone('../x')": "unknown time zone",
}


@pytest.mark.parametrize(("source", "value"), VALUES.items())
def test_value(source, value):
    # Compared as text, since Python holds that 1 == 1.0 == True.
    assert repr(evaluate(source, {"result": DOCUMENT})) == repr(value)


@pytest.mark.parametrize(("source", "message"), ERRORS.items())
def test_error(source, message):
    with pytest.raises(ExprError) as caught:
        evaluate(source, {"result": DOCUMENT})
    assert message in str(caught.value)


def test_now_is_the_present():
    before = datetime.now(UTC)
    assert (
        before <= evaluate("now() - duration('1h')", {}) + timedelta(hours=1) <= datetime.now(UTC)
    )
