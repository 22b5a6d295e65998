"""A controller whose lease has lapsed writes nothing more to MQTT or InfluxDB."""

import asyncio
from contextlib import asynccontextmanager

from hopsteer_controller.leadership.tenure import Tenure
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from tests.access.test_mqtt import isolation, state_when
from tests.influx.test_sending import points, problem_with, stub
from tests.support.daemons import eventually
from tests.support.loops import in_a_loop
from tests.support.mosquitto import Mosquitto, needs_mosquitto


@asynccontextmanager
async def output_of(folder, name, **table):
    """Gives that output, and a function that makes the lease run out."""
    now_s = [0]
    settings = ControllerSettings(state_dir=folder, plan=False, **{name: table})
    state = State(settings, None, tenure=Tenure(7, "a", until_s=5, clock_s=lambda: now_s[-1]))
    output = getattr(state, name)
    await output.start()
    try:
        await output.on_period(state.clock_ns())
        yield output, lambda: now_s.append(5)
    finally:
        await output.stop()
        await state.store.close()


@in_a_loop
async def test_influxdb_gets_no_more_points(folder):
    with stub() as (url, requests):
        async with output_of(folder, "influxdb", url=url) as (output, lapse):
            output._sender.add("details", in_time := points(1))
            await asyncio.to_thread(eventually, lambda: output.status.written)
            lapse()
            output._sender.add("details", points(2))
            await asyncio.to_thread(problem_with, output, "no longer leads")
    assert [request.lines for request in requests] == [in_time]


@needs_mosquitto
@in_a_loop
async def test_the_broker_hears_only_that_it_is_offline(folder):
    with Mosquitto(folder) as mosquitto:
        async with output_of(folder, "mqtt", broker=mosquitto.address) as (output, lapse):
            before = await asyncio.to_thread(state_when, mosquitto, "online")
            lapse()
            output._outbox.add(isolation("gpu1"))
            output._broker.has_mail.set()
            assert await asyncio.to_thread(state_when, mosquitto, "offline") == before
