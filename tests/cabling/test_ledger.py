"""A survey that files its cables in columns must keep the ones that a survey of objects does."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from hopsteer_controller.cabling import workshop
from hopsteer_controller.cabling.ledger import NO_PORT, Crossings
from hopsteer_controller.cabling.picture import Picture
from hopsteer_controller.cabling.survey import Survey
from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_runtime.units import SECOND_NS
from tests.support.crossings import FABRICS, Observer, roster_of, routes_across, swapped

ADDRESSES = [f"10.0.0.{number}" for number in range(12)]


def crossings_of(sightings, now_ns):
    def column(convert):
        return np.array([[convert(*end) for end in ends] for ends, _ in sightings]).T

    return Crossings(
        devices=column(lambda device, _: ~ADDRESSES.index(device) if isinstance(device, str) else device),
        ports=column(lambda _, port: NO_PORT if port is None else port),
        last_ns=np.full(len(sightings), now_ns),
        speeds_bps=np.array([speed_bps or 0 for _, speed_bps in sightings]),
        addresses=ADDRESSES,
    )


def kept(survey):
    cables = survey.inventory().cables()
    return {c.ends: (c.first_ns, c.last_ns, c.is_confirmed, c.speeds_bps, c.contested_ns) for c in cables}


@pytest.mark.parametrize("seed", [*range(8), 14, 51])
def test_cables_are_moved_contested_and_forgotten_alike(seed):
    random, now_ns = Random(seed), 0
    plain, filing = Survey(lambda _: None), Survey(lambda _: None)

    def port_of(switch):
        return switch, random.choice([None, (1 << 32) - 1, *range(8)])

    def cable():
        near = (random.choice(ADDRESSES), None) if random.random() < 0.4 else port_of(random.randrange(4))
        return near, port_of(random.choice([4, 5, 6, (1 << 56) - 1]))

    cables, has_filed = [cable() for _ in range(12)], False
    for epoch in range(8):
        cables[random.randrange(len(cables))] = cable()
        now_ns += 91 * 86_400 * SECOND_NS * (epoch == 6)
        sightings = [
            (ends[::way], random.choice([None, 10**11, 4 * 10**11]))
            for ends in dict.fromkeys(cables)
            for way in random.choice([[1], [-1], [1, -1]])
        ]
        for _ in range(7):
            now_ns += SECOND_NS
            loads = (
                LinkLoad(None, None, ends=ends, last_ns=now_ns, speed_bps=bps) for ends, bps in sightings
            )
            plain.add(dict(enumerate(loads)), now_ns)
            list(filing.add_columns(crossings_of(sightings, now_ns), now_ns))
            has_filed |= filing.has_filed
        assert kept(filing) == kept(plain)
    assert has_filed


@pytest.mark.parametrize("seed", range(4))
def test_leaving_out_routine_trunks_changes_no_contradiction(seed):
    random, filed = Random(seed), FABRICS["three tiers"]
    real = filed
    for _ in range(2):
        trunks = range(2 * filed.nic_count, filed.link_count, 2)
        real = swapped(real, *random.sample(trunks if seed % 2 else range(0, 2 * filed.nic_count, 2), 2))
    real = replace(real, link_gbps=np.where(np.arange(real.link_count) // 2 == 60, 25, real.link_gbps))
    observer = Observer(filed, roster_of(filed))
    whole = observer.watch(real, routes_across(real, random, 600))
    job = workshop.Commission(filed, observer.roster, Picture())
    lean, _ = workshop.repaint(job, observer.survey.inventory(), [])
    assert len(whole.clashes) > 1
    assert [clash[:4] for clash in lean["clashes"]] == observer.clashes()
    assert (lean["wire_count"], lean["switch_names"]) == (whole.wire_count, whole.switch_names)
