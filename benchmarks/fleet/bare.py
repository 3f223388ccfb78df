"""The yardstick for small requests: an ASGI handler that decodes the JSON, and replies after one shared durable write.

python -m benchmarks.fleet.bare PORT REDIS_URL
"""

import asyncio
import sys

import msgspec
import redis.asyncio
import uvicorn

REPLY = b'{"accepted":1}'
HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(REPLY))]


class Handler:
    def __init__(self, url: str) -> None:
        self.redis = redis.asyncio.Redis.from_url(url)
        self.waiting: list[tuple[object, asyncio.Future]] = []
        self.writer: asyncio.Task | None = None

    async def write(self) -> None:
        while self.waiting:
            taken, self.waiting = self.waiting, []
            await self.redis.xadd("bare", {"e": msgspec.msgpack.encode([event for event, _ in taken])}, maxlen=1000)
            for _, written in taken:
                written.set_result(None)
        self.writer = None

    async def __call__(self, scope, receive, send) -> None:
        message = await receive()
        if not message.get("body"):
            return
        written = asyncio.get_running_loop().create_future()
        self.waiting.append((msgspec.json.decode(message["body"]), written))
        self.writer = self.writer or asyncio.create_task(self.write())
        await written
        await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
        await send({"type": "http.response.body", "body": REPLY})


if __name__ == "__main__":
    options = {"loop": "uvloop", "http": "httptools", "lifespan": "off", "access_log": False, "log_level": "critical"}
    uvicorn.run(Handler(sys.argv[2]), port=int(sys.argv[1]), interface="asgi3", server_header=False, **options)
