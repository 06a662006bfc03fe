"""Answers a guest's DNS queries. A query is never passed on: the question is asked afresh."""

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from sandlot.server.egress import domains, lookups
from sandlot.server.egress.log import Entry, Failed, Log
from sandlot.server.egress.lookups import Lookups, NoSuchName
from sandlot.server.egress.policy import Policy
from sandlot.server.egress.share import Share
from sandlot.server.network import HOST_ADDRESS, HOST_NAME

_MAX_QUERY = 1232
# One question, and at most EDNS beside it. Many compressed names are slow to parse.
_COUNTS = (bytes([0, 1, 0, 0, 0, 0, 0, 0]), bytes([0, 1, 0, 0, 0, 0, 0, 1]))


async def answer(
    data: bytes, over_udp: bool, policy: Policy, names: Lookups, log: Log, share: Share
) -> bytes | None:
    """None for what is not a query."""
    if data[4:12] not in _COUNTS:
        return None
    try:
        async with share.turn():
            query = dns.message.from_wire(data[:_MAX_QUERY])
            reply = dns.message.make_response(query, recursion_available=True)
    except (dns.exception.DNSException, ValueError):
        return None
    if query.opcode() != dns.opcode.QUERY or len(query.question) != 1:
        reply.set_rcode(dns.rcode.NOTIMP)
    else:
        reply.set_rcode(await _fill(reply, policy, names, log))
    room = max(512, min(query.payload, _MAX_QUERY)) if over_udp else 65535
    async with share.turn():
        return reply.to_wire(max_size=room, prefer_truncation=True, want_shuffle=False)


async def _fill(
    reply: dns.message.Message, policy: Policy, names: Lookups, log: Log
) -> dns.rcode.Rcode:
    (question,) = reply.question
    name, kind = domains.normal(question.name.to_text()), question.rdtype
    if name is None or question.rdclass != dns.rdataclass.IN:
        return dns.rcode.NXDOMAIN
    if name != HOST_NAME and (why := policy.lookup_refusal(name)):
        if kind != dns.rdatatype.AAAA:  # which comes with each A
            log.add(Entry("dns", name, verdict="denied", reason=why))
        return dns.rcode.NXDOMAIN  # programs try again after any other refusal
    if kind in (dns.rdatatype.AAAA, dns.rdatatype.HTTPS):  # no IPv6 is carried, and no hidden SNI
        return dns.rcode.NOERROR

    try:
        if kind == dns.rdatatype.A:
            if addresses := await _addresses(name, policy, names):
                reply.answer.append(
                    dns.rrset.from_text_list(question.name, lookups.TTL, "IN", "A", addresses)
                )
        elif name != HOST_NAME and (found := await names.records(name, kind, policy.dns_servers)):
            reply.answer.append(dns.rrset.from_rdata_list(question.name, found.ttl, list(found)))
    except Failed as failure:
        log.add(Entry("dns", name, verdict="failed", reason=str(failure)))
        return dns.rcode.NXDOMAIN if isinstance(failure, NoSuchName) else dns.rcode.SERVFAIL
    return dns.rcode.NOERROR


async def _addresses(name: str, policy: Policy, names: Lookups) -> list[str]:
    if name == HOST_NAME:
        return [HOST_ADDRESS]
    try:
        return [*map(str, await names.addresses(name, policy.dns_servers))]
    except Failed:
        if not policy.proxied:
            raise
        return [str(names.stand_in(name))]
