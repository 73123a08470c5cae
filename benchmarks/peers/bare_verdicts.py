"""The CPU that the openai SDK's `parse` takes over verdicts, after a first. Usage: bare_verdicts.py COUNT"""

import json
import sys
import time

import openai
from pydantic import BaseModel


class Verdict(BaseModel):
    analysis: str
    correctness_score: int


def logprobs_parsed(client: openai.OpenAI) -> int:
    messages = [{"role": "user", "content": "How good is the answer on plot number 0?"}]
    reply = client.chat.completions.parse(
        model="m", messages=messages, response_format=Verdict, logprobs=True, top_logprobs=20
    )
    return sum(len(token.top_logprobs) for token in reply.choices[0].logprobs.content)


if __name__ == "__main__":
    with openai.OpenAI() as sdk:
        logprobs_parsed(sdk)
        began = time.process_time()
        parsed = sum(logprobs_parsed(sdk) for _ in range(int(sys.argv[1])))
        print(json.dumps({"logprobs": parsed, "cpu": time.process_time() - began}))
