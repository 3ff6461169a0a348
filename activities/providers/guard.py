"""What a provider may not call: hosts that hand out cloud credentials, and Temporal's API."""

import posixpath
import re
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote

_NAMES = {
    "api.metadata.cloud.ibm.com",
    "instance-data",
    "instance-data.ec2.internal",
    "metadata",
    "metadata.goog",
    "metadata.google.internal",
    "metadata.packet.net",
    "metadata.platformequinix.com",
    "metadata.tencentyun.com",
}
_NETWORKS = [
    ip_network(each)
    for each in (
        "169.254.0.0/16",  # Link-local, where most clouds answer.
        "fe80::/10",
        "100.100.100.200",  # Alibaba
        "168.63.129.16",  # Azure
        "192.0.0.192",  # Oracle
        "fd00:c1::a9fe:a9fe",  # Oracle
        "fd00:ec2::/32",  # AWS, with EKS Pod Identity
        "fd20:ce::254",  # Google
        "fd00:a9fe:a9fe::1",  # Akamai
        "fd00:42::42",  # Scaleway
    )
]
_ENDING_IN_IPV4 = [
    ip_network(each)
    for each in ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")
]
_IN_A_TEMPORAL_NAMESPACE = (
    "activit(ies|y)|archived-workflows|batch-operations|current-deployment|deployments|nexus"
    "|schedules?|search-attributes|task-queues|update|workers?|workflows?"
)
_TEMPORAL = re.compile(
    rf"(/api/v1|/cluster)?/(namespaces/[^/]+/({_IN_A_TEMPORAL_NAMESPACE})|nexus/endpoints)([-/]|$)"
    r"|/temporal\.(server\.)?api\.",  # gRPC, which a proxy may serve over HTTP/1.
)
_TEMPORAL_NAMESPACES = re.compile(r"(/api/v1|/cluster)/namespaces/?")


def is_temporal(method: str, raw_path: str) -> bool:
    """Whoever reaches that API can start any workflow, on any task queue.

    Its address cannot be known: each frontend and UI has its own, and a dev server a random port.
    """
    # Servers differ in whether `%2F` parts segments, and in whether they follow `..`.
    spellings = raw_path, re.sub("(?i)%2f", "_", raw_path)
    paths = [re.sub("/+", "/", unquote(each)) for each in spellings]
    return any(
        _TEMPORAL.match(path) or (method != "GET" and _TEMPORAL_NAMESPACES.fullmatch(path))
        for path in (*paths, *map(posixpath.normpath, paths))
    )


def barred(host: str) -> bool:
    """`host` is a name, or an address in any spelling that a socket takes."""
    host = host.lower().strip("[]").rstrip(".").partition("%")[0]
    return host in _NAMES or any(
        address in network for address in _addresses(host) for network in _NETWORKS
    )


def _addresses(host: str) -> list[IPv4Address | IPv6Address]:
    """The address that `host` spells, with any IPv4 address that it leads to."""
    try:
        address = ip_address(host if ":" in host else socket.inet_aton(host))
    except OSError, ValueError:
        return []
    if isinstance(address, IPv4Address):
        return [address]
    inner = [address.sixtofour, *(address.teredo or ())]
    if any(address in network for network in _ENDING_IN_IPV4):
        inner.append(IPv4Address(address.packed[-4:]))
    return [address, *filter(None, inner)]
