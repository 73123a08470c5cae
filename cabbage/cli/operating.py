"""The commands that run servers and workers: up, down and worker."""

from argparse import Namespace

from cabbage import operations
from cabbage.cli.common import settings_from, tell
from cabbage.hosting import Duties
from cabbage.progress import displaying
from cabbage.settings import environment
from cabbage_infra.errors import InputError
from cabbage_infra.home import Home
from cabbage_infra.servers import local
from cabbage_infra.urls import public


def up(_arguments: Namespace) -> int:
    env = environment()
    home = Home.from_env(env)
    with displaying():
        addresses = local.up(home, env)
    operations.inspect(env, lambda site: site.catch_up())
    print(f"NATS      {public(addresses.nats_url)}")
    print(f"MinIO     {public(addresses.blobs_url)}")
    print(f"Postgres  {public(addresses.database_url).replace('+psycopg', '')}")
    tell(
        f"Commands on {home.path} use these until `cabbage down`. Passwords are in servers/state.json there."
    )
    return 0


def down(_arguments: Namespace) -> int:
    env = environment()
    home = Home.from_env(env)
    with displaying():
        local.down(home, env)
    tell(f"Commands on {home.path} use a folder and SQLite. Every run is kept.")
    return 0


def worker(arguments: Namespace) -> int:
    settings, services = settings_from(arguments), sorted(set(arguments.services))
    if "runner" in services and not settings.models:
        raise InputError("A runner needs the models that it serves: --model provider/model.")
    duties = Duties(
        services,
        models=sorted(set(settings.models)) if "runner" in services else (),
        judges=sorted(set(settings.judges or settings.models)) if "judge" in services else (),
    )
    served = "".join(
        f"; {role} {', '.join(names)}"
        for role, names in (("asking", duties.models), ("judging with", duties.judges))
        if names
    )
    operations.work(duties, settings, environment(), lambda: tell(f"Ready: {', '.join(services)}{served}."))
    return 0
