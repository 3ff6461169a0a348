"""A proxy that ends TLS before the sandbox's Temporal, and demands a client certificate."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)


def certify(folder, name, authority=None, *, signs=False):
    """Writes a certificate for localhost and its key, and gives their paths.

    It is signed by the `authority` in the same folder, or else by itself. Like many that are made
    by hand, it has no key usage and no key identifiers.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (name, authority or name))
    paths, day = (folder / f"{name}.crt", folder / f"{name}.key"), timedelta(days=1)
    paths[1].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    signer = load_pem_private_key((folder / f"{authority or name}.key").read_bytes(), None)
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .add_extension(x509.BasicConstraints(signs, None), critical=True)
        .sign(signer, hashes.SHA256())
    )
    paths[0].write_bytes(certificate.public_bytes(Encoding.PEM))
    return tuple(map(str, paths))


def presenting(certificate, key):
    return {"TEMPORAL_TLS_CLIENT_CERT_PATH": certificate, "TEMPORAL_TLS_CLIENT_KEY_PATH": key}


@asynccontextmanager
async def guarding(address, folder):
    """Gives the environment of a client that is let in."""
    server, client = certify(folder, "server"), certify(folder, "client")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client[0])
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(*server)
    tls.set_alpn_protocols(["h2"])

    async def relay(reader, writer):
        answers, questions = await asyncio.open_connection(*address.split(":"))
        await asyncio.gather(_copy(reader, questions), _copy(answers, writer))

    listener = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls)
    try:
        yield presenting(*client) | {
            "TEMPORAL_ADDRESS": f"127.0.0.1:{listener.sockets[0].getsockname()[1]}",
            "TEMPORAL_TLS_SERVER_NAME": "localhost",
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": server[0],
        }
    finally:
        listener.close()


async def _copy(reader, writer):
    with suppress(OSError):
        while chunk := await reader.read(2**16):
            writer.write(chunk)
    writer.close()
