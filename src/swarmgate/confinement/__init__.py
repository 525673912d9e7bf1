"""Confines a local server to the folders and hosts that its `sandbox` lists, with no container and no root.

`support` says whether this machine can do it. `access` turns the setting into real paths, and refuses those that would
expose the gateway's own files. `launch` resolves the program, makes its private folders and starts `launcher`, a small
script that restricts itself and then becomes the server. The restrictions pass to every process that the server starts.

On Linux, `landlock` decides which files may be opened and which processes may be signalled. It cannot tell hosts apart
and does not cover a file's mode or times. So a seccomp filter (`syscalls`) refuses all sockets but TCP's, and hands
connections and those changes to the gateway, whose `supervisor` checks each one and makes it on the server's behalf.
On macOS, the library nono passes the restrictions to Seatbelt.

Listed hosts are reached through a `proxy`. `programs` works out what a command line runs, and `neighbours` keeps a
server from changing what another connector runs. `refusals` and `explanations` tell people what was refused.
"""
