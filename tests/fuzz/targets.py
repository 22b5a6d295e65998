"""Every parser that is fuzzed. A new one gets a row in the table of the module that suits it."""

from tests.fuzz import (
    actuator_targets,
    controller_targets,
    file_targets,
    message_targets,
    stored_targets,
    tool_targets,
    triage_targets,
    wire_targets,
)

_MODULES = (
    wire_targets,
    triage_targets,
    message_targets,
    controller_targets,
    actuator_targets,
    file_targets,
    stored_targets,
    tool_targets,
)
TARGETS = {target.name: target for module in _MODULES for target in module.TARGETS}
