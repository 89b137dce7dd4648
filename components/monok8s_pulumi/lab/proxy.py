"""Runs in a lab's gateway: an HTTP proxy that tunnels to the lab's subnet and nowhere else. proxy.py SUBNET PORT."""

import asyncio
import socket
import sys
from contextlib import closing, suppress
from functools import partial
from ipaddress import IPv4Address, IPv4Network

# A device that has lost its power closes nothing, and the client's own probes end at this proxy.
_KEEPALIVE = {"TCP_KEEPIDLE": 3, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 7}


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with closing(target), suppress(OSError):
        while data := await source.read(1 << 18):
            target.write(data)
            await target.drain()


async def _tunnel(subnet: IPv4Network, asked: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    with closing(client):
        try:
            method, target = (await asked.readuntil(b"\r\n\r\n")).decode().split()[:2]
            host, port = target.split(":")
            if method != "CONNECT" or IPv4Address(host) not in subnet:
                raise ValueError(target)
            answered, device = await asyncio.wait_for(asyncio.open_connection(host, int(port)), 10)
        except (OSError, ValueError, EOFError):
            client.write(b"HTTP/1.0 502 Not reached in the lab\r\n\r\n")
            return
        (link := device.get_extra_info("socket")).setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        client.write(b"HTTP/1.0 200 OK\r\n\r\n")
        await asyncio.gather(_copy(asked, device), _copy(answered, client))


async def serve(subnet: IPv4Network, address: str, port: int) -> None:
    await (await asyncio.start_server(partial(_tunnel, subnet), address, port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(IPv4Network(sys.argv[1]), "0.0.0.0", int(sys.argv[2])))
