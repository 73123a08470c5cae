"""The permissions command."""

from argparse import Namespace

from cabbage.permissions import runner_permissions
from cabbage_agents.lineup import backbone_of
from cabbage_infra.errors import InputError


def permissions(arguments: Namespace) -> int:
    if not arguments.models:
        raise InputError("Name the models that the runner serves: --model provider/model.")
    print(runner_permissions(arguments.models, teams=any(map(backbone_of, arguments.models))))
    return 0
