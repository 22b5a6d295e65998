"""`hopsteer controller --check`: opens each file that the settings name, as a start would."""

from hopsteer_controller.link_names import read_topology
from hopsteer_controller.server.settings import ControllerSettings


def check_files(settings: ControllerSettings) -> None:
    """It writes nothing and dials nobody, so it is safe beside a running controller."""
    if settings.topology:
        read_topology(settings.topology)
    if settings.tls:
        settings.tls.http_context()
    if settings.etcd.endpoints:
        from hopsteer_controller.store.etcd_link import check_login

        check_login(settings.etcd)
    if settings.mqtt.broker:
        from hopsteer_controller.outputs.broker import read_login

        read_login(settings.mqtt)
    if settings.influxdb.url:
        from hopsteer_controller.outputs.influx.carriers import Carrier

        Carrier(settings.influxdb)
