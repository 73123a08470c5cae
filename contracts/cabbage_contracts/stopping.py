"""What a run that stopped early adds to its spec."""

from pydantic import Field

from cabbage_contracts.base import Token, Value


class EarlyStop(Value):
    of: Token = Field(description="The run that asked the questions, and a few beyond.")
    cutoffs: dict[str, int] = Field(description="For each task that stopped, how many questions it keeps.")
