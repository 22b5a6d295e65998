"""gRPC's events must not come one to a turn of the event loop."""

import subprocess
import sys

# In a process of its own, since gRPC's poller is shared by every loop in one.
_COUNT_TURNS = """
import asyncio, time, grpc
from hopsteer_controller.server.wakeups import batch_wakeups

async def main():
    batch_wakeups()
    async with grpc.aio.insecure_channel("unix:nobody") as channel:
        calls = [channel.unary_unary("/no/call")(b"") for _ in range(1000)]
        turns = 0
        while not all(call.done() for call in calls):
            time.sleep(0.02)
            await asyncio.sleep(0)
            turns += 1
    print(turns)

asyncio.run(main())
"""


def test_a_thousand_events_take_few_turns_of_a_busy_loop(folder):
    result = subprocess.run([sys.executable, "-c", _COUNT_TURNS], cwd=folder, capture_output=True, check=True)
    assert int(result.stdout) < 350  # it is over 700 without
