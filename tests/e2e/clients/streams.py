"""Holds a WebSocket, server-sent events and a gRPC stream open at once: `streams.py WEB_HOST GRPC_HOST CA_FILE`.

For each line of stdin it sends the line through all three and prints what each gives back, so a relay that buffers
makes it hang.
"""

import asyncio
import sys
from pathlib import Path

import aiohttp
import grpc


async def main(web_host, grpc_host, ca_file):
    credentials = grpc.ssl_channel_credentials(Path(ca_file).read_bytes())
    async with (
        aiohttp.ClientSession(f"https://{web_host}") as session,
        session.ws_connect("/app/websocket") as websocket,
        session.get("/app/events") as events,
        grpc.aio.secure_channel(grpc_host, credentials) as channel,
    ):
        call = channel.stream_stream("/lab.Echo/Shout")()
        topic = events.headers["X-Topic"]
        while word := (await asyncio.to_thread(sys.stdin.readline)).strip():
            await websocket.send_str(word)
            await call.write(word.encode())
            (await session.post(f"/app/events/{topic}", data=word)).release()
            event = await events.content.readuntil(b"\n\n")
            print(await websocket.receive_str(), event.decode().strip(), (await call.read()).decode(), flush=True)
        await call.done_writing()
        print(await call.code())


asyncio.run(main(*sys.argv[1:]))
