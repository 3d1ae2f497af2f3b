"""That the two clients cover the API, and the async one in use."""

import asyncio
import dataclasses
import inspect
import io
import json
import tarfile
from collections.abc import AsyncIterator

import pytest
from harness import Host, refused, until

from jail_client import ApiError, AsyncClient, Client, Denied, Event, JailError, errors, models
from jail_client._decode import wire_name


def test_every_endpoint_has_a_method_in_both_clients(one_host: Host) -> None:
    document = one_host.serve().client.openapi()
    assert document == json.loads(one_host.jail("", "--openapi")[1])
    endpoints = document["components"]["schemas"]["Endpoint"]["enum"]
    assert sorted(it["operationId"] for path in document["paths"].values() for it in path.values()) == sorted(endpoints)
    for endpoint in endpoints:
        blocking, awaited = getattr(Client, endpoint), getattr(AsyncClient, endpoint)
        assert inspect.iscoroutinefunction(awaited)
        assert list(inspect.signature(blocking).parameters) == list(inspect.signature(awaited).parameters)


def test_every_code_has_an_exception_and_every_field_a_place(one_host: Host) -> None:
    schemas = json.loads(one_host.jail("", "--openapi")[1])["components"]["schemas"]
    assert sorted(code for kind in ApiError.__subclasses__() for code in kind.codes) == sorted(schemas["Code"]["enum"])
    assert all(issubclass(kind, JailError) for name, kind in vars(errors).items() if name.endswith(("Error", "Failed")))
    for name, model in vars(models).items():
        if dataclasses.is_dataclass(model):
            assert {wire_name(field.name) for field in dataclasses.fields(model)} == set(schemas[name]["properties"])


def test_a_token_that_cannot_be_a_header_is_not_quoted() -> None:
    with refused("unauthorized") as raised:
        Client("http://127.0.0.1:0", "secret\r\nX: y")
    assert "secret" not in str(raised.value)


def test_the_async_client_does_it_all(one_host: Host) -> None:
    server = one_host.serve()

    async def pieces() -> AsyncIterator[bytes]:
        yield b"one "
        yield b"two"

    async def use(client: AsyncClient) -> None:
        assert await client.health() == "ok"
        assert "run" in await client.capabilities() and "paths" in await client.openapi()
        assert not await client.check("upload", "../x")
        with pytest.raises(Denied):
            await client.download("../x")

        async with await client.watch() as watch:
            await client.upload("a", pieces())
            async for event in watch:
                assert event == Event("created", "a")
                watch.cancel()
        await client.upload("b", io.BytesIO(b"file"))
        assert (await client.move("b", "c")).size == (await client.stat("c")).size == 4
        assert await (await client.download("a")).read() == b"one two"
        assert [match.path for match in (await client.search(text="two")).matches] == ["a"]
        assert await client.delete("a") == 1
        assert [entry.path for entry in (await client.list()).entries] == ["c"]
        await (await client.archive()).save(one_host.root / "all.tar")
        with tarfile.open(one_host.root / "all.tar") as tar:
            assert tar.getnames() == ["c"]

        assert (await client.run(["cat"], stdin=b"in")).stdout == b"in"
        process = await client.start(["cat"])
        await client.stdin(process, b"fed", close=True)
        assert [chunk.data async for output in client.follow(process) for chunk in output.chunks] == [b"fed"]
        assert not await client.kill(process)

        async with await client.terminal(["sh", "-c", "read line; stty size"]) as terminal:
            await terminal.resize(5, 7)
            await terminal.write(b"go\n")
            assert b"".join([output async for output in terminal]) == b"go\r\n5 7\r\n"
            assert terminal.exit is not None and terminal.exit.exit_code == 0

        running = asyncio.create_task(client.run(["sh", "-c", "touch running; sleep 600"]))
        await asyncio.to_thread(until, (one_host.work / "running").exists)
        running.cancel()
        await asyncio.to_thread(until, lambda: not server.jails())

    async def main() -> None:
        async with AsyncClient(server.url, one_host.token) as client:
            await use(client)

    asyncio.run(main())
