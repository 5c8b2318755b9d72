"""Certificates for the tests' own servers."""

import subprocess
from pathlib import Path


def certify(folder: Path, name: str, host: str | None = "IP:127.0.0.1", issuer: str = "") -> tuple[Path, Path]:
    """A server's certificate and key, or with no `host` an authority's. `issuer` names one that was made before."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}".split()
    if host:
        command += ["-addext", f"subjectAltName={host}", "-addext", "basicConstraints=critical,CA:FALSE"]
    if issuer:
        command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
    subprocess.run([*command, "-out", cert, "-keyout", key], cwd=folder, capture_output=True, check=True)
    return cert, key
