"""A throwaway certificate authority, and a certificate from it for loopback."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificates(folder):
    """Returns the paths of the authority's certificate, the server's, and the server's key."""
    authority_key, server_key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    names = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    authority = _sign("authority", authority_key, authority_key, x509.BasicConstraints(True, 0), signs_certificates)
    server = _sign("localhost", server_key, authority_key, x509.SubjectAlternativeName(names))
    pem = serialization.Encoding.PEM
    files = {
        folder / "ca.crt": authority.public_bytes(pem),
        folder / "server.crt": server.public_bytes(pem),
        folder / "server.key": server_key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }
    for path, contents in files.items():
        path.write_bytes(contents)
    (folder / "server.key").chmod(0o600)
    return tuple(files)


def _sign(name, key, authority_key, *extensions):
    now = datetime.datetime.now(datetime.UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=authority"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=30))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.sign(authority_key, hashes.SHA256())
