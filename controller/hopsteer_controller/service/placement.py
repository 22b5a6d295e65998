"""Where to run a job."""

from hopsteer_controller.placement.needs import NoFitError
from hopsteer_controller.server.access import Caller
from hopsteer_controller.server.state import State
from hopsteer_controller.service.errors import ConflictError
from hopsteer_controller.service.operation import SCHEDULERS, checking_input, operation
from hopsteer_proto.placements import Cancelled, CancelRequest, Placement, PlacementRequest


@operation(SCHEDULERS, "Place", "POST /api/v1/placements")
async def place(state: State, caller: Caller, request: PlacementRequest) -> Placement:
    """Chooses a job's nodes, rank order, GPUs and NICs. If nothing fits, a 409 says why."""
    await state.cabling.restored()
    try:
        with checking_input():
            return state.placement.place(request)
    except NoFitError as error:
        raise ConflictError(str(error)) from None


@operation(SCHEDULERS, "CancelPlacement", "DELETE /api/v1/placements/{job:path}")
async def cancel_placement(state: State, caller: Caller, request: CancelRequest) -> Cancelled:
    """Stops counting a placement that will not be used."""
    return Cancelled(job=request.job, nodes=state.placement.cancel(request.job))
