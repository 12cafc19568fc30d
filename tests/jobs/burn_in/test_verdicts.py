"""The rounds and the verdicts, on made-up hardware."""

import random
from dataclasses import replace

import pytest

from accelfleet.jobs.burn_in.probe import ROUNDS, partners
from support.burning import MARKED, UNMARKED, Hardware, subject_of, verdicts

PAIR = "all_reduce_pair"
FAULTS = [PAIR] * 6 + ["matmul", "copy_from_host", "all_reduce_node", "devices", "mismatches"]
SIZES = [*range(2, 34), 63, 64, 100, 127, 255, 511, 512]


def drawn(machine, count, seed):
    draw = random.Random(f"{count} {seed}")
    most = max(count // 10, count > 2)
    first = 2 * draw.randrange(count // 2)
    chosen = [first, first + 1] if seed == 0 else [count - 1] if seed == 1 else []
    chosen += draw.sample([n for n in range(count) if n not in chosen], count - len(chosen))
    faults = {
        f"n{n}": (draw.choice(FAULTS) if seed else PAIR, draw.choice([None, 0.1, 0.4, 0.6]))
        for n in chosen[: most if seed < 3 else draw.randint(0, most)]
    }
    return Hardware(subject_of(machine), count, faults, seed)


def expected(made):
    return {name: "fail" if name in made.faults else "pass" for name in made.names}


@pytest.mark.long
@pytest.mark.parametrize("machine", [MARKED, UNMARKED])
def test_exactly_the_bad_nodes_are_named_in_three_rounds(machine):
    for count in SIZES[machine == UNMARKED :]:
        for seed in range(8 if count < 34 else 3):
            made = drawn(machine, count, seed)
            result = made.burn_in()
            found = verdicts(result)
            if count == 3:  # Beside a dead node, the one link that is left may have no match.
                found = {name: word.replace("untested", "pass") for name, word in found.items()}
            assert found == expected(made), (count, seed, made.faults)
            assert result.rounds <= 3


def test_a_printed_job_pairs_its_own_nodes_as_well():
    for count in [*SIZES[1:33], 512]:
        made = drawn(UNMARKED, count, 0)
        readings = [one for name in made.names for one in made.alone("job", name)]
        best, met = dict.fromkeys(range(count), -1.0), set()
        for _ in range(ROUNDS):
            for a, b in partners(best, met):
                met.add(frozenset((a, b)))
                readings += made.pair("job", f"n{a}", f"n{b}")
                for rank, one in zip((a, b), readings[-2:], strict=True):
                    best[rank] = max(best[rank], one.value or 0)
        assert verdicts(made.judged(readings)) == expected(made), count


def test_a_healthy_pool_takes_one_round():
    assert Hardware(subject_of(UNMARKED), 32).burn_in().rounds == 1


@pytest.mark.parametrize("fault", [None, PAIR, "matmul"])
def test_with_two_nodes_and_no_mark_it_cannot_tell_which(fault):
    made = Hardware(subject_of(UNMARKED), 2, {"n1": (fault, 0.3)}).burn_in()
    assert set(verdicts(made).values()) == {"untested"}
    assert all("cannot tell which" in one.why for one in made.nodes)


def test_with_two_nodes_a_mark_names_a_node_but_not_one_end_of_a_link():
    made = Hardware(subject_of(MARKED), 2, {"n1": ("all_reduce_node", 0.3)}).burn_in()
    assert verdicts(made) == {"n0": "pass", "n1": "fail"}
    assert made.nodes[1].fix == "accelfleet node replace fleet.yaml n1 --allow-loss n1"
    made = Hardware(subject_of(MARKED), 2, {"n1": (PAIR, 0.3)}).burn_in()
    assert all(one.verdict == "untested" and "cannot tell which" in one.why for one in made.nodes)


def test_one_node_has_nothing_to_be_compared_with():
    made = Hardware(subject_of(UNMARKED, 1), 1).burn_in()
    assert (verdicts(made), made.rounds, made.passed) == ({"n0": "untested"}, 1, False)


@pytest.mark.parametrize(
    ("machine", "test", "share", "bad"),
    [
        (MARKED, PAIR, 0.05, 8),
        (UNMARKED, PAIR, None, 8),
        (UNMARKED, "matmul", 0.3, 6),
        (UNMARKED, "devices", 1, 8),
    ],
)
def test_when_most_fail_the_setup_is_blamed(machine, test, share, bad):
    faults = {f"n{n}": (test, share) for n in range(bad)}
    made = Hardware(subject_of(machine), 8, faults).burn_in()
    assert set(verdicts(made).values()) == {"untested"}
    assert "set-up" in made.setup_fault
    assert "node replace" not in made.model_dump_json()


@pytest.mark.parametrize("machine", [MARKED, UNMARKED])
@pytest.mark.parametrize("bad", [("n0", "n1"), ("n0", "n2"), ("n1", "n2")])
def test_two_slow_links_of_four_are_found(machine, bad):
    made = Hardware(subject_of(machine), 4, dict.fromkeys(bad, (PAIR, 0.3)))
    assert verdicts(made.burn_in()) == expected(made)


def test_a_mark_holds_only_at_its_own_size_and_says_where_it_is_from():
    made = Hardware(subject_of(MARKED), 4)
    figures = {one.test: one for one in made.burn_in().nodes[0].figures}
    pair, matmul = figures[PAIR], figures["matmul"]
    assert (pair.mark, pair.collective, pair.message_bytes) == (270, "all-reduce", 16 << 30)
    assert "aicr" in pair.source
    assert (matmul.mark, matmul.source) == (None, "the pool's median")
    small = [one.model_copy(update={"bytes": 8}) if one.peer else one for one in made.readings]
    assert set(verdicts(made.judged(small)).values()) == {"untested"}


def test_a_crash_is_not_undone_by_a_later_pass():
    made = Hardware(subject_of(UNMARKED), 4)
    made.burn_in()
    matmul = next(one for one in made.readings if (one.node, one.test) == ("n0", "matmul"))
    crash = matmul.model_copy(update={"value": None, "error": "an ECC error"})
    assert verdicts(made.judged([crash, *made.readings]))["n0"] == "fail"


def test_a_pool_that_another_tool_owns_gets_no_line_to_replace_a_node():
    subject = subject_of(UNMARKED)
    theirs = replace(subject, pool=subject.pool.model_copy(update={"managed": False}))
    made = Hardware(theirs, 4, {"n0": ("matmul", 0.3)}).burn_in()
    assert made.nodes[0].fix == "Replace n0 with the tool that owns c/p."


def test_a_peer_that_vanished_fails_nobody():
    made = Hardware(subject_of(UNMARKED), 4)
    readings = [one for name in made.names for one in made.alone("a", name)]
    readings += [*made.pair("a", "n0", "n1"), *made.pair("a", "n1", "n2")]
    lone = readings[-1].model_copy(update={"node": "n3", "value": None, "error": "reset"})
    assert verdicts(made.judged([*readings, lone]))["n3"] == "untested"
