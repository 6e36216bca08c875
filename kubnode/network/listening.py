"""Opens a port, or says which setting stands in the way."""

import errno
import socket


def listen(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def why_not_listening(table: str, host: str, port: int, error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return f"{table}.port: another program is using {port}. Stop it, or choose another port."
    if error.errno == errno.EACCES:
        return f"{table}.port: this user may not listen on {port}. Choose a port above 1023."
    return f'{table}.host: {host} is not an address of this machine. Use one that is, or "0.0.0.0" for all.'
