"""The lab's DNS server. Its zone is a folder with a file for each name, read at every query."""

import ipaddress
import socket
from collections.abc import Sequence
from typing import NamedTuple

from dnslib import AAAA, QTYPE, RCODE, RR, A, DNSError, DNSRecord

from lab import _logs
from lab._layout import QUERIES, ZONE


class Query(NamedTuple):
    """One question that reached the resolver."""

    name: str
    type: str


def set_name(name: str, addresses: Sequence[str]) -> None:
    draft = ZONE / f".{name}"
    # Parsed here, so that a bad address fails its caller and not the server.
    draft.write_text(" ".join(str(ipaddress.ip_address(address)) for address in addresses))
    draft.replace(ZONE / name)


def serve(listener: socket.socket) -> None:
    while True:
        packet, peer = listener.recvfrom(4096)
        try:
            listener.sendto(_answer(DNSRecord.parse(packet)).pack(), peer)
        except DNSError:
            _logs.append(QUERIES, Query("", "MALFORMED")._asdict())


def _answer(question: DNSRecord) -> DNSRecord:
    name, kind = str(question.q.qname).rstrip(".").lower(), question.q.qtype
    _logs.append(QUERIES, Query(name, QTYPE.get(kind))._asdict())
    reply = question.reply()
    addresses = _addresses(name)
    if not addresses:
        reply.header.rcode = RCODE.NXDOMAIN
    for address in map(ipaddress.ip_address, addresses):
        record_type, record = (QTYPE.A, A) if address.version == 4 else (QTYPE.AAAA, AAAA)
        if kind == record_type:
            reply.add_answer(RR(question.q.qname, kind, rdata=record(tuple(address.packed)), ttl=0))
    return reply


def _addresses(name: str) -> list[str]:
    known = {file.name for file in ZONE.iterdir()}
    labels = name.split(".")
    for candidate in name, *(".".join(["*", *labels[start:]]) for start in range(1, len(labels))):
        if candidate in known:
            return (ZONE / candidate).read_text().split()
    return []
