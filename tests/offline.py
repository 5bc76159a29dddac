"""Importing this keeps a process on loopback, and away from real credentials.

Subprocesses inherit the variables. One that also wants the guard imports this module.
"""

import atexit
import ipaddress
import os
import socket
import sys
from urllib.parse import urlsplit

# Bound and never listening, so that a connection to it is refused at once.
_closed_port = socket.socket()
_closed_port.bind(("127.0.0.1", 0))
atexit.register(_closed_port.close)
NOWHERE = f"127.0.0.1:{_closed_port.getsockname()[1]}"
_NO_FILE = os.path.join(os.path.dirname(__file__), "data", "absent")

_PREFIXES = ("AWS_", "AZURE_", "CLOUD_ML_", "CLOUDSDK_", "GCE_", "GCLOUD_", "GOOGLE_", "MSAL_", "MSI_")
_PREFIXES += ("ANTHROPIC_FOUNDRY_", "ANTHROPIC_VERTEX_")
_SUFFIXES = ("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_ENDPOINT", "_PROXY", "_MAX_RETRIES")

#: Each cloud's credential chain ends at a metadata address. It is switched off, and moved to loopback too.
CLOUDS_OFF = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{NOWHERE}/",
    "AWS_ENDPOINT_URL": f"http://{NOWHERE}",
    "AWS_CONFIG_FILE": _NO_FILE,
    "AWS_SHARED_CREDENTIALS_FILE": _NO_FILE,
    "BOTO_CONFIG": _NO_FILE,
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": NOWHERE,
    "GCE_METADATA_ROOT": NOWHERE,
    "GCE_METADATA_IP": NOWHERE,
    "CLOUDSDK_CONFIG": _NO_FILE,
    # Leaves out managed identity, and the developer tools' own logins.
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "AZURE_POD_IDENTITY_AUTHORITY_HOST": f"http://{NOWHERE}",
    "AZURE_AUTHORITY_HOST": f"https://{NOWHERE}",
}

for _name in list(os.environ):
    if _name.upper().startswith(_PREFIXES) or _name.upper().endswith(_SUFFIXES):
        del os.environ[_name]
os.environ.update(CLOUDS_OFF)

_MODEL_SERVERS = {
    urlsplit(url).hostname for name, url in os.environ.items() if name.startswith("STREAMFOLD_REAL_")
}
#: The hosts that were refused. Libraries swallow exceptions, so the test is failed from this list.
refused = []


def is_allowed(host):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost") or host in _MODEL_SERVERS:
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not is_allowed(host):
        refused.append(host)
        raise AssertionError(f"a test tried to reach {host}, which is not loopback")


sys.addaudithook(_refuse_other_hosts)
