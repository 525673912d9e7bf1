"""The HTTP methods that /mcp takes in each era."""


async def test_only_a_legacy_session_takes_more_than_post(start):
    running = await start({})
    modern, legacy = await running.wire("modern"), await running.wire("legacy")
    for method, headers, status in (
        ("GET", modern.headers | {"mcp-protocol-version": "2026-07-28"}, 405),
        ("PUT", legacy.headers, 405),
        ("GET", legacy.headers | {"accept": "application/json"}, 406),
    ):
        async with running.http.request(method, legacy.url, headers=headers) as response:
            assert response.status == status and (await response.json())["error"]["message"]
