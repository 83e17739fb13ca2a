"""A real OpenAI client meets a revoked key, a 429 and a cut stream, and answers anyway.

python examples/demo.py           # on the scripted provider: no key, no network
python examples/demo.py --live    # on the server that OPENAI_API_KEY or OPENAI_BASE_URL names
"""

import argparse
import os

import openai

import tryspan
import tryspan_exporters
from tryspan.testing import FakeLLM, faults, replies

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--live", action="store_true", help="call a real server")
parser.add_argument("--model", default="gpt-4o-mini")
args = parser.parse_args()

if args.live:
    if not (os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")):
        parser.error("--live needs OPENAI_API_KEY or OPENAI_BASE_URL")
    bare, keys = openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none"), None
else:
    provider = FakeLLM(
        faults.auth().replace(latency=0.1),
        faults.rate_limited(retry_after=0.6).replace(latency=0.1),
        faults.cut_stream().replace(latency=0.3),
        replies.text("Your order shipped today and should arrive on Monday.", latency=0.2, interval=0.03),
        clock=tryspan.Clock(),
    )
    bare, keys = provider.openai(), ["sk-the-revoked-key", "sk-the-good-key"]

spans = tryspan_exporters.InMemoryExporter()
client = tryspan.wrap(bare, keys=keys, retry=tryspan.Retry(max_attempts=4, deadline=60), tracer_provider=spans.provider)

try:
    with tryspan.operation(id="ticket-42", prompt_version="v3"):
        messages = [{"role": "user", "content": "Tell a customer, in one sentence, that their order has shipped."}]
        for chunk in client.chat.completions.create(model=args.model, messages=messages, stream=True):
            for choice in chunk.choices:
                print(choice.delta.content or "", end="", flush=True)
except openai.APIError as error:
    raise SystemExit(f"{type(error).__name__}: {error}") from None
finally:
    print("\n\n" + spans.waterfall())
