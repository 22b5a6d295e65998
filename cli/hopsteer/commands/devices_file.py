"""The per-device settings in a file of their own, or in a collector's or an agent's settings."""

from pathlib import Path

from pydantic import ConfigDict, Field

from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.settings import Settings, load_settings
from hopsteer_telemetry import Device, check_devices


class _Table(Settings):
    """Its other keys are another program's business."""

    model_config = ConfigDict(extra="ignore")

    devices: list[Device] = Field(default_factory=list)


class _File(_Table):
    collector: _Table = Field(default_factory=_Table)


def read_devices(path: Path) -> tuple[Device, ...]:
    found = load_settings(_File, path, {})
    devices = (*found.devices, *found.collector.devices)
    if not devices:
        raise BadInputError(f"{path}: it has no [[devices]] table")
    try:
        check_devices(devices)
    except ValueError as error:
        raise BadInputError(f"{path}: {error}") from None
    return devices
