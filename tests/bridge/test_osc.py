import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pythonosc.osc_message_builder import build_msg

from nexttake.bridge import osc
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import REQUESTS, Continue, Next
from nexttake.bridge.scales import pitch_classes


def packet(*values, name="continue"):
    return build_msg(f"/nexttake/{name}", list(values)).dgram


def parsed(data):
    (raw,) = osc.unpack(data)
    return osc.parse(raw, REQUESTS)


def bundle(*parts):
    return b"#bundle\0" + b"\xff" * 8 + b"".join(struct.pack(">i", len(part)) + part for part in parts)


def test_numbers_come_as_any_type():
    request = parsed(packet(7.0, "/a.wav", "30", "seed", 5.0, "takes", "2", "start", "3600.000021", "end", 3600.1))
    assert (request.id, request.seconds, request.seed, request.takes) == ("7", 30, 5, 2)
    assert (request.start, request.end) == (3600.000021, 3600.1)


@given(
    st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1), st.floats(0.01, 3600), st.integers(0, 2**63 - 1)
)
def test_a_request_survives_the_wire(text, seconds, seed):
    request = Continue(id=text, path=f"/x{text}y", seconds=seconds, seed=seed)
    assert parsed(osc.pack(request, exact=True)) == request


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (("a", "/a.wav"), "seconds is missing"),
        (("a", "/a.wav", 0), "seconds cannot be 0"),
        (("a", "/a.wav", "nan"), "finite"),
        (("a", "a.wav", 1), "full path"),
        (("a", "/a.wav", 1, "seed", 1.5), "seed cannot be 1.5"),
        (("a", "/a.wav", 1, "temprature", 1), "did you mean temperature"),
        (("a", "/a.wav", 1, "seed"), "not part of a pair"),
        (("a", "/a.wav", 1, 2, 3), "not part of a pair"),
        (("a", "/a.wav", 1, "seed", 1, "seed", 2), "twice"),
        (("a", "/a.wav", 1, "start", 5, "end", 4), "must come after"),
        (("a", "/a.wav", 1, "key", "H dur"), "such as 'E major'"),
        (("a", "/a.wav", 1, "seed", b"blob"), "type 'b'"),
    ],
)
def test_a_bad_request_names_its_fault(values, said):
    with pytest.raises(NexttakeError, match=said):
        parsed(packet(*values))


def test_a_missing_float_is_not_zero():
    with pytest.raises(NexttakeError, match="cut short"):
        parsed(packet("a", "/a.wav", 1, "start", 2.5)[:-4])


def test_bundles_keep_their_order_as_deep_as_they_may_go():
    a, b, c = (packet(name, name="job") for name in "abc")
    for _ in range(osc.DEEPEST_BUNDLE - 1):
        b = bundle(b)
    assert [raw.values for raw in osc.unpack(bundle(a, b, c))] == [["a"], ["b"], ["c"]]
    assert not list(osc.unpack(bundle() + struct.pack(">i", -4)))


@given(st.lists(st.tuples(st.integers(0, 83), st.integers(0, 255)), max_size=4), st.integers(0, 90))
def test_a_damaged_packet_is_parsed_or_refused(changes, length):
    data = bytearray(bundle(packet("a", "/a.wav", 1.5, "seed", 3, "reply", 9000)))
    for at, byte in changes:
        data[at] = byte
    for raw in osc.unpack(bytes(data[:length])):
        assert isinstance(osc.salvage(raw)[0], str)
        try:
            outcome = osc.parse(raw, REQUESTS)
        except NexttakeError as error:
            outcome = error
        assert isinstance(outcome, Continue | NexttakeError)


@pytest.mark.parametrize("name", ["Bb minor", "bbm", "B♭ Minor", " b flat min ", "A# minor", "Db", "C#M"])
def test_key_names(name):
    assert pitch_classes(name) == {10, 0, 1, 3, 5, 6, 8}


def test_true_is_a_switchs_value_and_no_number():
    assert parsed(osc.pack(Next(id="a", session="s", seconds=1, again=True))).again == 1
    with pytest.raises(NexttakeError, match="should be a number"):
        Next.checked({"id": "a", "session": "s", "seconds": True})
