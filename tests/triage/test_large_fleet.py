"""A fleet that reports every five seconds, each agent at a moment of its own."""

from random import Random

import pytest

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.fleet import Fleet
from hopsteer_controller.health.devices import Devices
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage._triage import Triage
from hopsteer_controller.triage.kinds import Watch
from hopsteer_proto.inquiry import HostNews, NicState
from hopsteer_proto.records import Health
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from hopsteer_topology.generators import LeafSpine
from tests.support.busy_fabric import Traffic
from tests.support.picking import overfill, take

SECOND, PACE = 10**9, 5
FABRIC = LeafSpine(leaves=8, spines=4, hosts_per_leaf=4).build()
NAMES = LinkNames(FABRIC)


class Site:
    """Rows in trouble are sent every second."""

    def __init__(self, *, is_picked=True, names=None, **keys):
        self.traffic, rng = Traffic(FABRIC), Random(1)
        for host in range(32):
            for _ in range(4):
                self.traffic.add("job", host, (host + rng.randrange(4, 28)) % 32, gbps=4)
        self.diagnoser = Diagnoser(remember_ns=60 * SECOND, names=names, **keys)
        self.diagnoser.set_pace(PACE * SECOND)
        self.is_picked, self.second, self.changes = is_picked, 1000, []

    def link(self, source, target):
        return NAMES.written_link_at(self.traffic.link(source, target))

    def run(self, seconds):
        traffic, triage = self.traffic, self.diagnoser.triage
        troubled = {*traffic.losses, *traffic.queues}
        for self.second in range(self.second + 1, self.second + 1 + seconds):  # noqa: B020
            now_ns = self.second * SECOND
            if self.is_picked:
                overfill(triage, now_ns)
            due = [
                traffic.summary(flow)._replace(first_ns=now_ns - SECOND // 2, last_ns=now_ns)
                for flow in traffic.flows
                if (FABRIC.nic_at(flow.qp.dst) + self.second) % PACE == 0 or troubled.intersection(flow.links)
            ]
            self.diagnoser.observe_picks(take(triage, due, now_ns))
            self.changes += self.diagnoser.close_period(now_ns)
        return sorted((f.cause, f.links, f.queue_pair_count, f.active) for f in self.diagnoser.findings())

    def statuses(self):
        return self.diagnoser.link_statuses(self.diagnoser.links(), self.second * SECOND)


@pytest.mark.parametrize("names", [None, NAMES], ids=["learned", "topology"])
def test_calm_links_have_their_figures_though_no_row_is_passed(names):
    site = Site(names=names)
    site.run(PACE)
    passed = site.diagnoser.triage.rows_passed
    for _ in range(PACE):
        assert site.run(1) == []
        statuses = {status.link: status for status in site.statuses() if not status.is_unseen}
        crossings = [NAMES.written_link_at(link) for flow in site.traffic.flows for link in flow.links]
        assert statuses.keys() == set(crossings)
        for link, status in statuses.items():
            assert (status.health, status.queue_pairs) == (Health.HEALTHY, crossings.count(link))
            assert status.traffic_bps == pytest.approx(4e9 * crossings.count(link))
    assert (site.diagnoser.triage.rows_passed, site.changes, site.diagnoser.loads) == (passed, [], {})
    site.traffic.flows.clear()
    site.run(3 * PACE + 1)
    assert {(status.health, status.queue_pairs) for status in site.statuses()} == {(Health.UNKNOWN, 0)}


def test_loss_and_a_collision_are_found_and_cleared_as_if_every_row_had_been_seen():
    stories = []
    for site in (Site(is_picked=False), Site()):
        site.run(2 * PACE)
        site.traffic.losses[site.traffic.link("leaf1", "spine2")] = 0.001
        site.traffic.queues[site.traffic.link("leaf5", "spine0")] = 300_000
        found, healths = site.run(3), [(status.link, status.health) for status in site.statuses()]
        site.traffic.losses, site.traffic.queues = {}, {}
        stories.append((found, healths, site.run(2 * PACE), [status.health for status in site.statuses()]))
    assert stories[0] == stories[1]
    found, _, later, healths = stories[1]
    assert [finding[:2] for finding in found] == [
        ("collision", (site.link("leaf5", "spine0"),)),
        ("silent_loss", (site.link("leaf1", "spine2"),)),
    ]
    assert ([active for *_, active in later], set(healths)) == ([False, False], {Health.HEALTHY})
    assert [change.health for change in site.changes].count(Health.HEALTHY) == 2


@pytest.mark.parametrize("spine", range(4))
def test_clean_rows_from_before_a_fault_do_not_shift_its_blame(spine):
    """The first lossy rows reach back to their last routine reports, and come before the other QPs' do."""
    site, last_ns = Site(), {}
    traffic, diagnoser = site.traffic, site.diagnoser
    lossy = traffic.link("leaf1", f"spine{spine}")
    hit = [flow for flow in traffic.flows if lossy in flow.links]
    for second in range(1000, 1000 + 4 * PACE):
        now_ns, rows, urgent = second * SECOND, [], hit[: 2 * max(0, second - 1009)]
        overfill(diagnoser.triage, now_ns)
        for number, flow in enumerate(traffic.flows):
            if flow in urgent or ((number + second) % PACE == 0 and (second < 1010 or flow not in hit)):
                first_ns, last_ns[number] = last_ns.get(number, now_ns - PACE * SECOND), now_ns
                packets, lost = (now_ns - first_ns) // 5000, 200 * (flow in urgent)
                counts = {"packets": packets, "requests": packets, "lost": lost, "gaps": lost}
                rows.append(traffic.summary(flow)._replace(first_ns=first_ns, last_ns=now_ns, **counts))
        diagnoser.observe_picks(take(diagnoser.triage, rows, now_ns))
        diagnoser.close_period(now_ns)
        assert all(site.link("leaf1", f"spine{spine}") in f.links for f in diagnoser.findings()), second
    assert [f.links for f in diagnoser.findings()] == [(site.link("leaf1", f"spine{spine}"),)]


def test_more_queues_than_the_budget_hide_no_loss_and_none_is_called_healthy():
    site = Site(budget_rows=128)
    site.run(PACE)
    lossy = site.traffic.link("leaf1", "spine2")
    spared = {link for flow in site.traffic.flows if lossy in flow.links for link in flow.links}
    queued = {flow.links[-1] for flow in site.traffic.flows} - spared
    site.traffic.losses, site.traffic.queues = {lossy: 0.001}, dict.fromkeys(queued, 300_000)
    faults = [links for cause, links, *_ in site.run(PACE) if cause.is_fault]
    assert faults == [(site.link("leaf1", "spine2"),)]
    assert set(site.diagnoser.links_with([Health.CONGESTED])) == set(map(NAMES.written_link_at, queued))
    assert site.diagnoser.shed["trouble_rows"] > 0


def test_a_nic_that_slows_is_named_at_once_though_thousands_of_idle_ones_wait():
    site, address = Site(), FABRIC.nic_addresses[0][0]
    idle = [NicState(address=f"10.200.{n // 256}.{n % 256}", speed_bps=1e11) for n in range(3000)]
    site.run(PACE)
    for speed_bps, others, found in ((1e11, idle, []), (25e9, [], [True]), (1e11, [], [False])):
        nics = (NicState(address=address, speed_bps=speed_bps), *others)
        site.diagnoser.take_news(HostNews(nics=nics), site.second * SECOND)
        assert [active for *_, active in site.run(1)] == found


def test_a_fleet_that_shrinks_is_seen_whole_again():
    site = Site()
    site.run(PACE)
    site.is_picked = False
    site.diagnoser.set_pace(0)
    site.run(11)
    assert (site.diagnoser.last_period.is_partial, bool(site.diagnoser.loads)) == (False, True)


@pytest.mark.parametrize("names", [None, NAMES], ids=["learned", "topology"])
def test_hosts_are_sifted_and_paths_known_without_their_rows(names):
    site, fleet = Site(names=names), Fleet()
    for host, addresses in zip(FABRIC.hosts[:-1], FABRIC.nic_addresses, strict=False):
        fleet.join(host, boot_id=1, mode="", nic_addresses=addresses, feedback_endpoint="", now_ns=5)
    site.run(PACE)
    site.traffic.queues[site.traffic.link("leaf0", "host1")] = 300_000
    site.run(1)
    devices, flow = Devices(names, fleet, site.diagnoser), site.traffic.flows[0]
    healthy, troubled = devices.sift(heard_since_ns=0)
    assert (healthy, troubled & {*FABRIC.hosts}) == ({*FABRIC.hosts[:-1]} - {"host1"}, {"host1"})
    assert set(devices.links_of("host1")) == {site.link("host1", "leaf0"), site.link("leaf0", "host1")}
    assert tuple(map(NAMES.written_link_at, flow.links)) in site.diagnoser.paths_between(*flow.qp[:2])


def row(sender, last_ns, queue_bytes=0, *, is_complete=True):
    hops = (HopSummary(1, 1, 2, queue_bytes, queue_bytes), HopSummary(2, 1, 3, 0, 0))
    qp = QpKey(f"10.0.0.{sender}", "10.0.1.1", 5)
    return QpSummary(qp, 50_000, last_ns - SECOND, last_ns, samples=9, hops=hops, path_complete=is_complete)


def paced_triage():
    triage = Triage(LinkColumns(), queue_bytes=16_000, lossless=False, is_selective=True)
    triage.columns.pace_ns = PACE * SECOND
    return triage


def test_a_row_that_comes_late_wipes_no_queue():
    triage, now_ns = paced_triage(), 1000 * SECOND
    for summary in (row(1, now_ns, 900_000), row(2, now_ns - SECOND // 20)):
        take(triage, [summary], now_ns)
        triage.columns.close(now_ns)
    assert triage.columns.figures(triage.columns.row_of(Link(1, 2))).max_queue_bytes == 900_000


def test_a_path_that_stops_short_is_no_witness_and_keeps_none_away():
    triage, now_ns = paced_triage(), 1000 * SECOND
    take(triage, [row(1, now_ns, is_complete=False), row(2, now_ns)], now_ns)
    triage.watch(Watch(witnessed=(Link(1, 2),)))
    assert [summary.qp.src for summary in triage.recall()] == ["10.0.0.2"]
