"""The compiled search, against brute force and against what edge colouring guarantees."""

from itertools import product

import numpy as np
import pytest

from hopsteer_controller.planning._search import lighten


def search(choices, homes, demands, fixed, capacities, seed=1):
    """`choices` is QP by path by hop. Returns each QP's choice, and each link's load."""
    count, each, hops = choices.shape
    firsts = np.arange(count, dtype=np.int32) * each
    paths, targets = choices.reshape(-1, hops).astype(np.int32), np.arange(len(fixed), dtype=np.int32)
    starts = (firsts + homes).astype(np.int32)
    rows, loads = lighten(
        paths, firsts, firsts + each, starts, demands, fixed, capacities, targets, seed=seed
    )
    return rows - firsts, loads


def loads_of(choices, taken, demands, fixed):
    links = choices[np.arange(len(choices)), taken]
    return fixed + np.bincount(links.ravel(), np.repeat(demands, links.shape[1]), len(fixed))


def permutation(rng, *, leaves, spines, hosts, cores=0):
    """With `cores` for each spine, a leaf stands for a pod's worth, and paths have four links."""
    src = np.repeat(np.arange(leaves), hosts)[:, None]
    dst = rng.permutation(src)
    spine, core = np.array(list(product(range(spines), range(cores or 1)))).T
    hops = [src * spines + spine, (leaves + dst) * spines + spine]
    if cores:
        pods = (src // 2, leaves + dst // 2)
        hops += [2 * leaves * spines + (pod * spines + spine) * cores + core for pod in pods]
    return np.stack(hops, axis=2)


SMALL = {
    "full": {"leaves": 4, "spines": 2, "hosts": 2},
    "oversubscribed": {"leaves": 3, "spines": 2, "hosts": 3},
    "three spines": {"leaves": 2, "spines": 3, "hosts": 3},
    "three tiers": {"leaves": 3, "spines": 2, "hosts": 2, "cores": 2},
}


def ratios_to_the_best(shape, *, is_uneven):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        choices = permutation(rng, **SMALL[shape])
        (count, each, _), links = choices.shape, choices.max() + 1
        demands, fixed, capacities = np.ones(count), np.zeros(links), np.ones(links)
        if is_uneven:
            demands, fixed = rng.choice([0.5, 1.0], count), rng.choice([0, 0, 0, 0.5], links)
            capacities = rng.choice([0.5, 1, 1, 1], links)
        taken, loads = search(choices, rng.integers(each, size=count), demands, fixed, capacities, seed)
        assert loads == pytest.approx(loads_of(choices, taken, demands, fixed))
        all_loads = fixed[None]
        for paths, demand in zip(choices, demands, strict=True):
            added = demand * (paths[..., None] == np.arange(links)).sum(axis=1)
            all_loads = (all_loads[:, None] + added).reshape(-1, links)
        # Below a full link there is nothing to gain.
        yield max(1, (loads / capacities).max()) / max(1, (all_loads / capacities).max(axis=1).min())


@pytest.mark.parametrize("shape", SMALL)
def test_with_equal_qps_and_links_the_busiest_link_is_as_light_as_brute_force_makes_it(shape):
    assert set(ratios_to_the_best(shape, is_uneven=False)) == {1}


@pytest.mark.parametrize("shape", SMALL)
def test_with_unequal_qps_and_links_and_fixed_load_it_seldom_misses_the_best(shape):
    ratios = list(ratios_to_the_best(shape, is_uneven=True))
    assert ratios.count(1) >= 27
    assert max(ratios) <= 1.5


@pytest.mark.parametrize("seed", range(5))
def test_a_fully_loaded_leaf_spine_ends_with_no_link_shared(seed):
    rng = np.random.default_rng(seed)
    choices = permutation(rng, leaves=32, spines=16, hosts=16)
    ones, zeros = np.ones(len(choices)), np.zeros(choices.max() + 1)
    taken, _ = search(choices, rng.integers(16, size=len(choices)), ones, zeros, zeros + 1, seed)
    assert loads_of(choices, taken, ones, zeros).max() == 1

    # One QP knocked off its path is put right by one move, and not by a chain.
    homes = taken.copy()
    homes[0] = (homes[0] + 1) % 16
    repaired, loads = search(choices, homes, ones, zeros, zeros + 1, seed)
    assert (loads.max(), np.count_nonzero(repaired != homes)) == (1, 1)


@pytest.mark.parametrize("seed", range(5))
def test_with_a_spine_too_few_rivals_are_equally_hindered_and_the_plan_then_holds(seed):
    rng = np.random.default_rng(seed)
    choices = permutation(rng, leaves=16, spines=7, hosts=8)
    ones, zeros = np.ones(len(choices)), np.zeros(choices.max() + 1)
    taken, loads = search(choices, rng.integers(7, size=len(choices)), ones, zeros, zeros + 1, seed)
    links = choices[np.arange(len(choices)), taken]
    crossings = (loads[links] > 1).sum(axis=1)
    assert loads.max() == 2
    assert all(len(set(crossings[(links == link).any(axis=1)])) == 1 for link in np.flatnonzero(loads > 1))
    plans = [taken]
    for period in range(10):
        plans.append(search(choices, plans[-1], ones, zeros, zeros + 1, 7 * period)[0])
    assert (plans[-1] == plans[-4]).all()


def test_large_and_small_qps_are_packed_from_nearly_every_start():
    demands, links = np.repeat([12.0, 6.0], 4), np.full(4, 20.0)
    choices, rng = np.tile(np.arange(4)[None, :, None], (8, 1, 1)), np.random.default_rng(0)
    busiest = [
        search(choices, rng.integers(4, size=8), demands, 0 * links, links, n)[1].max() for n in range(100)
    ]
    assert busiest.count(18) >= 90


def test_indexes_are_checked_since_the_search_does_not():
    with pytest.raises(ValueError, match="out of range"):
        search(np.array([[[0], [2]]]), 0, np.ones(1), np.zeros(2), np.ones(2))
    with pytest.raises(ValueError, match="differ in length"):
        search(np.array([[[0], [1]]]), 0, np.ones(3), np.zeros(2), np.ones(2))
