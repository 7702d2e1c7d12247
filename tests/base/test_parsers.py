"""Properties of the parsers for messages, JSON, times, durations and addresses."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import letter

import amq
from amq.base import clock, codec, message, text
from amq.mail.send import routing
from amq.queue import roots
from amq.queue.context import Context

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(), v, max_size=3), max_leaves=6
)
numbers = st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,3})?", fullmatch=True)
any_text = st.text(st.characters(exclude_categories=()))
HEADER = message.parse(letter("a"), "a.md").header


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


@st.composite
def damaged(draw, whole):
    start = draw(st.integers(0, len(whole)))
    return whole[:start] + draw(st.binary(max_size=3)) + whole[start + draw(st.integers(0, 3)) :]


@given(
    st.text(),
    st.dictionaries(st.text(), values, max_size=3),
    st.binary() | joined("-", "---", "\r", "\n").map(str.encode),
)
def test_a_message_reads_back_as_it_was_written(subject, context, body):
    header = HEADER | {"subject": subject, "context": context}
    found = message.parse(message.render(header, body), "a.md")
    assert found.header == header
    assert found.body_bytes == (body if body[-1:] in (b"", b"\n") else body + b"\n")


@given(
    damaged(letter("a", labels=["x"]))
    | st.builds(
        lambda k, v: letter("a", **{k: v}),
        st.sampled_from(["to", "from", "refs", "created", "Kind", "context", "attachments"]),
        values,
    )
)
def test_a_damaged_message_is_corrupt_or_wholly_usable(data):
    try:
        found = message.parse(data, "a.md")
    except message.Corrupt as error:
        assert error.code in ("parse_error", "invalid_header")
    else:
        assert all(map(text.is_handle, [found.sender, *found.to])) and "/" not in found.id
        assert message.parse(message.render(found.header, b""), "a.md").attachments == found.attachments


@given(values, st.booleans())
def test_both_json_engines_write_what_the_standard_library_reads(value, indent):
    for bulk in (False, True):
        data = codec.dumps(value, indent=indent, bulk=bulk)
        assert json.loads(data) == codec.loads(data) == value


@given(values, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]), st.booleans())
def test_json_is_read_in_any_marked_encoding(value, encoding, escaped):
    assert codec.loads(json.dumps(value, ensure_ascii=escaped).encode(encoding)) == value


@given(numbers | st.sampled_from(["-0", "9" * 5000]))
def test_a_number_keeps_its_digits_with_either_engine(digits):
    data = f"[{digits}]".encode()
    assert [codec.dumps(codec.loads(data), indent=False, bulk=bulk) for bulk in (False, True)] == [data, data]


@given(any_text)
def test_any_text_can_be_written_and_both_engines_agree(value):
    assert codec.dumps({value: [value]}).decode() == codec.dumps({value: [value]}, bulk=True).decode()


@given(damaged(b'{"a": [1, -2.5e3, "\\u00e9\\n", true, null], "b": {}}'))
def test_damaged_json_is_judged_as_the_standard_library_does(data):
    try:
        expected = json.loads(data.decode())
    except ValueError:
        with pytest.raises(ValueError):
            codec.loads(data)
    else:
        assert codec.loads(data) == expected


@given(st.datetimes(), st.integers(-1439, 1439))
def test_a_time_means_what_datetime_says(moment, minutes):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    since = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    assert clock.instant(moment.isoformat()) == since * 1000


@given(st.integers(0, 2**63))
def test_a_time_keeps_its_nanoseconds(nanoseconds):
    assert clock.instant(clock.stamp(nanoseconds)) == nanoseconds


@given(damaged(b"2024-02-29T23:59:59.5+01:00"))
def test_a_damaged_time_is_refused_or_is_still_a_time(data):
    stamp = data.decode(errors="surrogateescape")
    if (instant := clock.instant(stamp)) is not None:
        assert instant / 1e9 == pytest.approx(datetime.fromisoformat(stamp).timestamp(), abs=1e-3)


@given(st.integers(0, 10**15))
def test_a_duration_reads_back_as_it_was_written(nanoseconds):
    assert clock.parse_duration(clock.format_duration(nanoseconds / 1e9)) == nanoseconds / 1e9


@given(joined("1", "0", "99999999", ".", "-", "s", "ms", "h", "w", "µs", "²", "٣", " ", "e", "_"))
def test_a_duration_is_in_range_or_refused_by_name(word):
    try:
        assert abs(clock.parse_duration(word)) < 2**63 / 1e9
    except ValueError as error:
        assert repr(word) in str(error)


def test_an_address_is_refused_or_leads_to_a_known_root(app, infra):
    root = roots.find(Context(lambda _: None, str(app.path)))
    known = {str(project.root / session) for project in (app, infra) for session in ("", "dev", "qa")}
    noise = st.just("") | joined("@", ":", "/", "..", "\n", "\0", " ", "A", "é", "-", "agents")

    @given(st.sampled_from(["bob{}{}", "{}dave@infra{}", "dave@{}infra:qa{}", "dave{}@infra:{}"]), noise, noise)
    def check(form, one, other):
        try:
            route = routing.resolve(routing.address(routing.Route(root, "ann"), [form.format(one, other)]))
        except amq.AmqError as error:
            assert error.exit_status in (1, 2, 3)
        else:
            assert route.delivery in known and all(map(text.is_handle, route.to))

    check()


@given(any_text)
def test_escaped_text_is_one_line_without_control_characters(value):
    line = text.one_line(value)
    assert len(f"[{line}]".splitlines()) == 1 and not any(c < " " or "\x7f" <= c < "\xa0" for c in line)
