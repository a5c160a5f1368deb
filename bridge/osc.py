"""OSC packets <-> messages.

python-osc codes the values. Its packet parser is not used: it skips unknown types without their bytes, reads a
missing float as 0, and never returns from a bundle with a negative size.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from pythonosc.osc_message_builder import OscMessageBuilder
from pythonosc.parsing import osc_types

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import PREFIX, REQUESTS, Control, Message, OfSession, Ping, Repeat, SessionControls

HOST = "127.0.0.1"
LARGEST_PACKET = 65_535
BUNDLE, BUNDLE_HEADER, DEEPEST_BUNDLE = b"#bundle\0", 16, 16
READERS: dict[str, Callable[[bytes, int], tuple[Any, int]]] = {
    "i": osc_types.get_int,
    "h": osc_types.get_int64,
    "f": osc_types.get_float,
    "d": osc_types.get_double,
    "s": osc_types.get_string,
    "S": osc_types.get_string,
    "T": lambda packet, at: (1, at),
    "F": lambda packet, at: (0, at),
}
Kind = TypeVar("Kind", bound=Message)


class Raw(NamedTuple):
    address: str
    values: list[Any]
    fault: str | None = None  # why `values` stops short


def unpack(packet: bytes, depth: int = 0) -> Iterator[Raw]:
    """The messages of a packet, in order. A bundle's time tag is ignored, and so is anything that is not OSC."""
    if packet.startswith(b"/"):
        yield _message(packet)
    elif packet.startswith(BUNDLE) and depth == DEEPEST_BUNDLE:
        yield Raw("", [], f"The bundles are nested more than {DEEPEST_BUNDLE} deep; send their messages in one.")
    elif packet.startswith(BUNDLE):
        at = BUNDLE_HEADER
        while at < len(packet):
            start = at + 4
            at = start + int.from_bytes(packet[at:start])
            yield from unpack(packet[start:at], depth + 1)


def _message(packet: bytes) -> Raw:
    address, values = "", list[Any]()
    try:
        address, at = osc_types.get_string(packet, 0)
        tags, at = osc_types.get_string(packet, at) if at < len(packet) else (",", at)
        for tag in tags.removeprefix(","):
            if tag not in READERS:
                return Raw(address, values, f"The OSC type {tag!r} is not understood; send i, f or s.")
            value, at = READERS[tag](packet, at)
            if at > len(packet):
                raise osc_types.ParseError
            values.append(float(f"{value:.7g}") if tag == "f" and _is_decimal(value) else value)
    except (osc_types.ParseError, UnicodeDecodeError):
        return Raw(address, values, "The OSC message is cut short, or its text is not UTF-8; send it again whole.")
    return Raw(address, values)


def _is_decimal(value: float) -> bool:
    """Whether a 32-bit float stands for a short decimal, as 0.10000000149 does for 0.1."""
    return abs(value) < 2**24 and struct.pack("f", float(f"{value:.7g}")) == struct.pack("f", value)


def route(address: str) -> tuple[str, dict[str, str]]:
    """The name of an address's kind of message, and the fields that the address holds."""
    name = address.removeprefix(PREFIX)
    session, _, verb = name.removeprefix("session/").rpartition("/")
    if not name.startswith("session/"):
        return name, {}
    if verb in SessionControls.model_fields:
        return Control.name, {"session": session, "control": verb}
    return f"session/{verb.lower()}", {"session": session}


def parse(raw: Raw, kinds: Mapping[str, type[Kind]]) -> Kind:
    name, addressed = route(raw.address)
    kind = kinds.get(name)
    if raw.fault:
        raise NexttakeError(raw.fault)
    if kind is None:
        raise NexttakeError(f"Unknown address {raw.address[:80]!r}; use {PREFIX} and one of {', '.join(kinds)}.")
    names = kind.arguments()
    fields, pairs = dict(zip(names, raw.values, strict=False)), raw.values[len(names) :]
    for i, key in enumerate(pairs[::2]):
        if not isinstance(key, str) or 2 * i + 1 == len(pairs):
            expected = ", ".join([*names, "pairs of key and value"])
            raise NexttakeError(f"{repr(key)[:80]} is not part of a pair; {raw.address} takes {expected}.")
        if key in fields:
            raise NexttakeError(f"{key[:80]} is given twice; send it once.")
        fields[key] = pairs[2 * i + 1]
    return kind.checked(fields | addressed)


def salvage(raw: Raw) -> tuple[str, int | None]:
    """The id and the reply port of a request that cannot be parsed, so that its error still reaches the client."""
    job_id, port = "", None
    kind = REQUESTS.get(route(raw.address)[0])
    if kind is None or "id" in kind.model_fields:
        with suppress(NexttakeError, IndexError):
            job_id = Repeat.checked({"id": raw.values[0]}).id
    with suppress(NexttakeError):
        port = Ping.checked({"reply": dict(pairwise(raw.values)).get("reply")}).reply
    return job_id, port


def pack(message: Message, exact: bool = False) -> bytes:
    """Only i, f and s are used. A number that 32 bits cannot hold goes as text, and with `exact` every float does."""
    fields = message.model_dump(exclude_unset=True, exclude_none=True)
    values = [fields.pop(name) for name in message.arguments()]
    name = message.name
    if isinstance(message, OfSession):
        name = f"session/{fields.pop('session')}/{fields.pop('control', name.removeprefix('session/'))}"
    builder = OscMessageBuilder(PREFIX + name)
    for value in values + [item for pair in fields.items() for item in pair]:
        if (isinstance(value, int) and abs(value) >= 2**31) or (isinstance(value, float) and exact):
            value = repr(value)
        builder.add_arg(value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value)
    return builder.build().dgram
