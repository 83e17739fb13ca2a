"""Summarise a folder of text files, with a progress bar and a report. After Ctrl-C, run it again to go on.

pip install tqdm ".[prices]"
python examples/batch_job.py documents/ summaries/
"""

import asyncio
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import openai
from tqdm import tqdm

import tryspan

documents, summaries = map(Path, sys.argv[1:3])
summaries.mkdir(exist_ok=True)
todo = [path for path in sorted(documents.glob("*.txt")) if not (summaries / path.name).exists()]
client = tryspan.wrap(openai.AsyncOpenAI())
endings = Counter()


async def work(paths, bar):
    for path in paths:
        text = path.read_text(encoding="utf-8", errors="replace")
        try:
            reply = await client.responses.create(
                model="gpt-4o-mini", input=f"Summarise:\n{text}", max_output_tokens=500
            )
            record = tryspan.record(reply)
        except openai.APIError as error:
            record = tryspan.record(error)
        if record.state == "completed":  # written aside first, so that half a summary never counts as done
            (part := summaries / f"{path.name}.part").write_text(record.text, encoding="utf-8")
            part.replace(summaries / path.name)
        else:
            bar.write(f"{path.name}: {record.state} {record.category or ''} {record.stop_reason or ''}".rstrip())
        endings[record.category or record.state] += 1
        bar.update()


async def main():
    paths = iter(todo)  # ten workers take from it in turn
    async with client:
        with tqdm(total=len(todo)) as bar:
            await asyncio.gather(*(work(paths, bar) for _ in range(10)))


with tryspan.operation(id="summaries", spend_limit=tryspan.SpendLimit(cost=20)) as job, suppress(KeyboardInterrupt):
    asyncio.run(main())
done = endings.pop("completed", 0)
failures = ", ".join(f"{count} {ending}" for ending, count in endings.items()) or "none"
print(f"{done} of {len(todo)} done for ${job.cost:.4f}; failures: {failures}")
sys.exit(done < len(todo))
