"""People's logins on two replicas."""

from tests.auth.people import Shop
from tests.support.gateway import Project, code_of, write_config


async def test_two_people_on_two_replicas_through_renewals_and_a_restart(stack, clock, tmp_path, new_fleet):
    shop, projects = await Shop.serve(stack, clock, tmp_path), []
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        write_config(folder, shop.connectors, **new_fleet)
        projects.append(Project(folder))

    async def wires(*replicas):
        return [(person, await each.wire(token=token)) for each in replicas for person, token in tokens.items()]

    async with projects[0].run() as a, projects[1].run() as b:
        tokens = {"ada": await shop.enrol(a, "ada"), "bob": await shop.enrol(b, "bob")}
        await shop.check(await wires(a, b))
        shop.provider.access_tokens.clear()
        await shop.check(await wires(a, b))
        assert shop.provider.asked["refresh_token"] == 8
    shop.provider.access_tokens.clear()
    async with projects[0].run() as a, projects[1].run() as b:
        await shop.check(await wires(a, b))
        assert shop.provider.asked["refresh_token"] == 16
        assert await a.gateway.logins.end("legacy", a.gateway.tokens.find("bob").id)
        assert code_of(await (await b.wire(token=tokens["bob"])).call("legacy__whoami")) == "LOGIN_REQUIRED"
        await b.perform("tokens/revoke", name="ada")
        assert len(a.gateway.logins.all()) == 3
