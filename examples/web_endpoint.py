"""A streaming endpoint, on the scripted provider.

pip install starlette uvicorn
uvicorn web_endpoint:app --app-dir examples
curl 'localhost:8000/ask?q=hi'
"""

from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

import tryspan
from tryspan.testing import FakeLLM

provider = FakeLLM()
provider.always("Streamed word by word.")
client = tryspan.wrap(provider.async_openai())  # in your code: openai.AsyncOpenAI()


async def ask(request):
    # The generator runs after this function has returned, so the operation travels on the client.
    operation = tryspan.operation(id=request.headers.get("x-request-id") or None, deadline=60)
    messages = [{"role": "user", "content": request.query_params.get("q", "Hi")}]
    # This returns at the first output, so a failure before that can still become an HTTP error.
    stream = await operation.bind(client).chat.completions.create(model="gpt-4o-mini", messages=messages, stream=True)

    async def words():
        try:
            async for chunk in stream:
                for choice in chunk.choices:
                    yield choice.delta.content or ""
        finally:
            operation.close()  # a visitor who leaves early stops the generation

    return StreamingResponse(words(), media_type="text/plain")


app = Starlette(routes=[Route("/ask", ask)])
