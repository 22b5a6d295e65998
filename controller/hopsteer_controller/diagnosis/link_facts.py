"""What the columns say of a link's place in the fabric, in the diagnosis's own terms."""

from hopsteer_controller.diagnosis.link_load import Ends, Group, LinkLoad
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage.kinds import Figures, Place
from hopsteer_proto.nic_links import nic_end, nic_link
from hopsteer_telemetry import Link


def far_end_of(figures: Figures) -> str | None:
    if figures.place == Place.TO_HOST:
        return figures.address
    return None if figures.far_switch_id is None else f"switch {figures.far_switch_id}"


def group_of(link: Link, figures: Figures) -> Group | None:
    if figures.place == Place.UP:
        return "out of", link.switch_id
    return ("into", figures.far_switch_id) if figures.place == Place.DOWN else None


def reverse_of(link: Link, figures: Figures) -> Link | None:
    if figures.place == Place.TO_HOST and figures.address and link.switch_id is not None:
        return nic_link(figures.address, link.switch_id)
    return None if figures.far_port is None else Link(figures.far_switch_id, figures.far_port)


def seen_reverse_of(link: Link, columns: LinkColumns) -> Link | None:
    """For a link that may itself never have been crossed."""
    end = nic_end(link)
    for row in columns.at_nic(end.address) if end else columns.into(link.switch_id):
        if reverse_of(columns.links[row], columns.figures(row)) == link:
            return columns.links[row]
    return None


def members_of(group: Group, columns: LinkColumns) -> set[Link]:
    way, switch_id = group
    rows = columns.out_of(switch_id) if way == "out of" else columns.into(switch_id) if way == "into" else ()
    return {columns.links[row] for row in rows if group_of(columns.links[row], columns.figures(row)) == group}


def load_of(link: Link, figures: Figures) -> LinkLoad:
    """It has no QPs."""
    load = LinkLoad(
        far_end_of(figures), group_of(link, figures), reverse_of(link, figures), _ends(link, figures)
    )
    load.last_ns, load.speed_bps, load.sharers = figures.crossed_ns, figures.speed_bps, figures.queue_pairs
    load.max_queue_bytes, load.max_delay_ns = figures.max_queue_bytes, figures.max_delay_ns
    load.queue_bytes.add(figures.mean_queue_bytes, 1)
    load.delay_ns.add(figures.mean_delay_ns, 1)
    load.throughput_bps.add(figures.throughput_bps or figures.rate_bps, 1)
    return load


def _ends(link: Link, figures: Figures) -> Ends | None:
    near = figures.address if figures.place == Place.FROM_NIC else link.switch_id
    far = figures.address if figures.place == Place.TO_HOST else figures.far_switch_id
    return None if near is None or far is None else ((near, link.egress_port), (far, figures.far_port))
