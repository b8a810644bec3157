"""The image's HEALTHCHECK: exit 0 if every model is being served.

It asks the health port, which stays plain HTTP whatever happens to the other ports and their TLS.
"""

import os
import sys
from http.client import HTTPConnection, HTTPException

port = int(os.environ["SERVER_HEALTH_PORT"])
connection = HTTPConnection("127.0.0.1", port, timeout=5)
try:
    connection.request("GET", "/health/ready")
    status = connection.getresponse().status
except (OSError, HTTPException) as error:
    sys.exit(f"no answer on port {port}: {error}")
if status != 200:
    sys.exit(f"not ready: HTTP {status}")
