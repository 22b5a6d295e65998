"""What the controller's services share."""

import asyncio
import time
from typing import Protocol

from hopsteer_controller.access.keeper import AccessKeeper
from hopsteer_controller.cabling.keeper import CablingKeeper
from hopsteer_controller.collectors import Collectors
from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.events import Events, kept_at_most
from hopsteer_controller.fleet import Fleet
from hopsteer_controller.gauges.keeper import Gauges
from hopsteer_controller.health.devices import Devices
from hopsteer_controller.history.historian import Historian
from hopsteer_controller.isolation.keeper import IsolationKeeper
from hopsteer_controller.leadership.tenure import Tenure
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.outputs.influx.output import InfluxOutput
from hopsteer_controller.outputs.mqtt import MqttOutput
from hopsteer_controller.pace import Pace
from hopsteer_controller.placement.keeper import PlacementKeeper
from hopsteer_controller.planning.planner import Planner
from hopsteer_controller.rulebook import Rulebook
from hopsteer_controller.schedulers.desk import SchedulerDesk
from hopsteer_controller.server.access import Gate
from hopsteer_controller.server.downlinks import Downlinks
from hopsteer_controller.server.inquiry import Inquiry
from hopsteer_controller.server.pacer import Pacer
from hopsteer_controller.server.planning_process import PlanningProcess
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.shards.roll import ShardRoll
from hopsteer_controller.store.audit import AuditLog
from hopsteer_controller.store.interface import Store
from hopsteer_controller.store.rule_keeper import RuleKeeper
from hopsteer_controller.store.split import SplitStore
from hopsteer_controller.store.sqlite import DATABASE_FILE, SqliteStore
from hopsteer_controller.subjects import Subjects
from hopsteer_proto.plan_messages import orders_to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from hopsteer_topology.importers import Imported


class Part(Protocol):
    async def start(self) -> None:
        """Runs before the controller serves."""

    async def on_period(self, now_ns: int) -> None:
        """It must not wait on the disk or the network, since control waits on it."""

    async def stop(self) -> None: ...


class State:
    def __init__(
        self,
        settings: ControllerSettings,
        names: LinkNames | None,
        imported: Imported | None = None,
        *,
        tenure: Tenure | None = None,
        shared_store: Store | None = None,
    ) -> None:
        """A controller on etcd makes a new one for each tenure."""
        self.tenure = tenure or Tenure()
        self.calls_under_way: dict[str, asyncio.Task[object]] = {}
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self.settings = settings
        self.names = names
        self.events = Events(self.clock_ns, kept_at_most(settings.history.keep_events))
        self.gate = Gate(settings.state_dir)
        self.fleet = Fleet()
        self.pace = Pace(settings.period_ms)
        self.pacer = Pacer(self)
        self.shards = ShardRoll()
        self.collectors = Collectors(self.fleet)
        self.downlinks = Downlinks(self.tenure.is_held)
        self.rulebook = Rulebook()
        self.diagnoser = Diagnoser(
            queue_bytes=settings.queue_bytes,
            remember_ns=settings.remember_s * SECOND_NS,
            names=names,
            lossless=settings.lossless,
        )
        planner = Planner(
            queue_bytes=settings.queue_bytes, lifetime_ns=settings.plan_lifetime_s * SECOND_NS, names=names
        )
        self.planning = (
            PlanningProcess(planner, self.downlinks, self.diagnoser, self.pace) if settings.plan else None
        )
        self.devices = Devices(names, self.fleet, self.diagnoser)
        self.subjects = Subjects(
            names,
            agents=self.rulebook.agent_names,
            seen_links=self.diagnoser.links,
            owner_of=self.devices.host_at,
        )
        own_store = SqliteStore(settings.state_dir / DATABASE_FILE)
        self.store: Store = SplitStore(shared_store, own_store) if shared_store else own_store
        self.inquiry = Inquiry(self)
        self.audit = AuditLog(self)
        self.rules = RuleKeeper(self)
        self.access = AccessKeeper(self)
        self.history = Historian(self)
        self.moves = self.history.moves
        self.isolation = IsolationKeeper(self)
        self.cabling = CablingKeeper(self)
        self.schedulers = SchedulerDesk(self)
        self.placement = PlacementKeeper(self, imported)
        self.gauges = Gauges(self)
        self.mqtt = MqttOutput(self)
        self.influxdb = InfluxOutput(self)

    @property
    def parts(self) -> tuple[Part, ...]:
        """They start and take their turns in this order, and stop in reverse."""
        return (
            self.pacer,
            self.audit,
            self.rules,
            self.access,
            self.cabling,
            self.schedulers,
            self.history,
            self.isolation,
            self.placement,
            self.gauges,
            self.mqtt,
            self.influxdb,
        )

    @property
    def shed(self) -> dict[str, int]:
        """What each full queue and table has dropped since the start."""
        mqtt = {f"mqtt_{kind}": count for kind, count in self.mqtt.shed.items()}
        influxdb = {f"influxdb_{reason}": count for reason, count in self.influxdb.shed.items()}
        offers = {"offers": self.planning.shed_offers} if self.planning else {}
        paced = dict(self.pace.shed) | self.shards.shed
        return paced | self.diagnoser.shed | self.history.shed | self.gauges.shed | offers | mqtt | influxdb

    def clock_ns(self) -> int:
        """Unix time that never steps, so that setting the clock cannot age or revive evidence."""
        return self._epoch_ns + time.monotonic_ns()

    def send_orders(self, agent: str) -> None:
        self.downlinks.push(
            agent, pb.ControllerMessage(orders=orders_to_message(self.rulebook.orders_for(agent)))
        )
