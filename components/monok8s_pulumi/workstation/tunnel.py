"""A connection through an HTTP proxy on loopback. As ssh's ProxyCommand: tunnel.py PROXY_PORT ADDRESS PORT."""

import socket
import sys


def connect(proxy: int, address: str, port: int, timeout: float) -> socket.socket:
    connection, head = socket.create_connection(("127.0.0.1", proxy), timeout), b""
    try:
        connection.sendall(f"CONNECT {address}:{port} HTTP/1.0\r\n\r\n".encode())
        # Not http.client, whose buffer would swallow the first words of sshd.
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        if head.split()[1:2] != [b"200"]:
            raise ConnectionError(f"the lab's gateway does not reach {address}")
    except OSError:
        connection.close()
        raise
    connection.settimeout(None)
    return connection


if __name__ == "__main__":
    try:
        tunnel = connect(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]), 10)
    except OSError as error:
        sys.exit(str(error))
    socket.send_fds(socket.socket(fileno=sys.stdout.fileno()), [b"\0"], [tunnel.fileno()])
