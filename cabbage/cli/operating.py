"""The commands that run servers and workers: up, down and worker."""

from argparse import Namespace

from cabbage import operations
from cabbage.cli.common import settings_from, tell
from cabbage.hosting import Duties
from cabbage.progress import displaying
from cabbage.settings import environment
from cabbage_agents.lineup import backbone_of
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
    evaluated = settings.evaluated()
    own = {
        "runner": [name for name in evaluated if not backbone_of(name)],
        "agents": [name for name in evaluated if backbone_of(name)],
    }
    if "runner" in services and not own["runner"]:
        teams_too = " Teams are served by `cabbage worker agents`." * bool(own["agents"])
        raise InputError(f"A runner needs the models that it serves: --model provider/model.{teams_too}")
    if "agents" in services and not own["agents"]:
        raise InputError("The agent service needs the teams that it serves: --model agents/provider/model.")
    duties = Duties(
        services,
        models=[name for service in services for name in own.get(service, ())],
        judges=sorted(set(settings.judges or own["runner"])) if "judge" in services else (),
    )
    served = "".join(
        f"; {role} {', '.join(names)}"
        for role, names in (("asking", duties.models), ("judging with", duties.judges))
        if names
    )
    operations.work(duties, settings, environment(), lambda: tell(f"Ready: {', '.join(services)}{served}."))
    return 0
