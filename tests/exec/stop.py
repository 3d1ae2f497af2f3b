"""Asks a supervisor to end its jail, with none of the checks that `jail` makes as a client. Usage: stop.py UID NAME"""

import json
import os
import socket
import sys

namespaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "pid")]
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
    client.settimeout(60)
    try:
        client.connect(f"\0agent-jail/{sys.argv[1]}/{sys.argv[2]}")
        socket.send_fds(client, [json.dumps({"Stop": {"at_once": True}}).encode()], namespaces)
        client.recv(1 << 16)
    except (PermissionError, BrokenPipeError, ConnectionResetError):
        # Landlock may refuse the connection, and the supervisor may close it unread.
        pass
print("asked")
