"""`swarmgate login`."""

from typing import Annotated

import typer

from swarmgate.cli.acting import perform
from swarmgate.cli.app import app
from swarmgate.cli.output import remark, when


@app.command()
def login(
    context: typer.Context,
    connector: str,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The loopback port that the browser comes back to. [default: any]")
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address to open.")] = False,
) -> None:
    """Log a connector in to its upstream, in a browser. Its agents then act there as you."""
    import webbrowser

    from swarmgate.cli.callback import Callback

    with Callback(port) as callback:
        begun = perform(context, "login/begin", connector=connector, redirect_uri=callback.uri)
        remark(f"To log in to {connector}, open:")
        print(begun["url"], flush=True)
        callback.expect(begun["state"])
        if not no_browser:
            webbrowser.open(begun["url"])
        answer = callback.wait(begun["wait"])
    done = perform(context, "login/finish", connector=connector, ticket=begun["ticket"], answer=answer)
    is_brief = done["expires"] and not done["renews"]
    remark(f"Logged in to {connector}" + (f" until {when(done['expires'])}." if is_brief else "."))
