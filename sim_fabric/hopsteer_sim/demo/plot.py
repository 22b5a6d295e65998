"""The faults of the demo's story, which are the same whether it is printed or served."""

from hopsteer_proto.records import Cause
from hopsteer_sim.demo.narrator import located_place
from hopsteer_sim.demo.records import DemoFault, FaultKind, FaultRequest
from hopsteer_sim.demo.stage import Stage
from hopsteer_sim.workloads.job import Job

LONGEST_SEARCH_S = 20
NEW_JOB = "speech"

_UPLINK_LOSS_RATE = 0.1
_HOST_LOSS_RATE = 0.005


class Plot:
    """Both faults lie on the longest path that the job uses now. Each comes with the sign of its end."""

    def __init__(self, stage: Stage, job: Job) -> None:
        self._stage = stage
        self._path = max(stage.jobs.paths_of(job), key=len)
        self._uplink = next(filter(stage.faults.joins_switches, self._path), None)

    @property
    def has_path(self) -> bool:
        return bool(self._path)

    @property
    def has_uplink(self) -> bool:
        return self._uplink is not None

    def spoil_uplink(self) -> DemoFault:
        return self._plant(self._uplink, _UPLINK_LOSS_RATE)

    def loss_is_located(self) -> bool:
        return any(f.cause is Cause.SILENT_LOSS and located_place(f) for f in self._stage.findings)

    def spoil_host_link(self) -> DemoFault:
        return self._plant(self._path[-1], _HOST_LOSS_RATE)

    def host_is_isolated(self) -> bool:
        return bool(self._stage.isolations)

    def _plant(self, link: int | None, rate: float) -> DemoFault:
        return self._stage.faults.plant(FaultRequest(kind=FaultKind.SILENT_LOSS, loss_rate=rate), link)
