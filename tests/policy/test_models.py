"""A daemon's models, and a victim's return."""

from dataclasses import replace

from agent.policy.blocks import not_back
from agent.policy.reasons import Skip
from agent.policy.workload import Role, Size
from tests.policy.builders import Node, workload

PROD, BATCH = workload("prod", 500, protected=True), workload("batch", 300, "batch")
DAEMON = workload("daemon", 20, "batch", role=Role.DAEMON)
EMBED = workload("embed", 300, role=Role.MODEL, runtime="ollama")


def test_a_daemon_is_never_a_victim_and_does_not_meet_the_floor():
    assert Node().step(DAEMON, replace(EMBED, size=Size(600))).skip == Skip.FLOOR
    assert Node().step(DAEMON, PROD, EMBED).victim == EMBED


def test_a_list_of_runtimes_spares_a_model_unless_an_entry_names_it():
    named = replace(EMBED, is_named_model=True)
    assert Node(evictable_runtimes="llamacpp").step(DAEMON, PROD, EMBED).skip == Skip.ALL_PROTECTED
    assert Node(evictable_runtimes="llamacpp").step(DAEMON, PROD, named).victim == named


def test_not_even_the_last_resort_takes_a_daemon():
    assert Node(last_resort="2%").step(replace(DAEMON, size=Size(900)), available=10).skip == Skip.FLOOR


def test_a_respawn_that_cannot_be_named_is_left_alone():
    node = Node()
    node.evict(EMBED, PROD)
    assert not node.step(PROD, node.again(EMBED, policy_known=False), available=150).attempts
    assert node.step(PROD, node.again(EMBED), available=150).attempts


def test_a_respawn_that_is_dying_holds_fire_but_not_for_ever():
    node, second = Node(max_grace_period=1), workload("second", 100)
    node.evict(BATCH, PROD, second)
    respawn = node.again(BATCH)
    node.step(PROD, second, respawn)
    dying = replace(respawn, terminating=True, size=Size(0))
    assert node.step(PROD, second, dying, answer="accepted").skip == Skip.IN_PROGRESS
    assert node.step(PROD, second, dying, after=2).victim == second


def test_a_process_is_awaited_for_an_hour_and_a_model_is_not():
    node = Node(recovery_period=10)
    node.evict(BATCH, PROD, EMBED)
    node.evict(EMBED, PROD)
    missing = []
    for after in (0, 10, 9, 1, 3589, 1):
        node.step(PROD, available=900, after=after)
        missing.append([victim.name for victim in not_back(node.ledger, node.now, node.policy)])
    assert missing == [[], [], [], ["batch"], ["batch"], []]
