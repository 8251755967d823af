"""Ledgers joined by a network that delays, reorders and repeats their messages."""

import random
from collections import Counter
from itertools import count

import pytest

from rollick.runtime._local.ids import NEXT_TASK, owner_of
from rollick.runtime._local.ledger import Borrowing, Ledger

OWNER, B, C, D = range(4)


class World:
    """Nodes that hold handles, and what is on its way between them.

    A *parcel* is a message with ids in it: a task's arguments, its results or an object's value.
    """

    def __init__(self, nodes=4):
        self.ledgers = {node: Ledger(node) for node in range(nodes)}
        self.handles = {node: Counter() for node in range(nodes)}
        self.contents, self.freed, self.lost = {}, set(), set()
        self.notes, self.parcels = [], []
        self._serial = count(1)

    def create(self, node, *inner):
        made = next(self._serial) * NEXT_TASK + node
        self.ledgers[node].create(made)
        self.handles[node][made] += 1
        self.fill(made, inner)
        return made

    def fill(self, outer, inner):
        self.contents[outer] = inner
        self.ledgers[owner_of(outer)].nest(outer, inner)
        self._collect()

    def copy(self, node, one):
        self.ledgers[node].acquire([one])
        self.handles[node][one] += 1

    def drop(self, node, *ids):
        self.handles[node] -= Counter(ids)
        self.ledgers[node].release(ids)
        self._collect()

    def send(self, sender, receiver, *ids):
        parcel = sender, receiver, ids, self.ledgers[sender].lend(ids, receiver)
        self.parcels.append(parcel)
        return parcel

    def receive(self, parcel):
        self.parcels.remove(parcel)
        sender, receiver, ids, loan = parcel
        if receiver in self.ledgers:
            self.ledgers[receiver].accept(ids, sender, loan)
            self.handles[receiver].update(ids)
            self._collect()

    def give(self, sender, receiver, *ids):
        self.receive(self.send(sender, receiver, *ids))

    def unwrap(self, node, outer):
        self.give(owner_of(outer), node, *self.contents[outer])

    def kill(self, node):
        del self.ledgers[node], self.handles[node]
        self.notes += [(other, node) for other in self.ledgers]

    def deliver(self, index=0, *, again=False):
        node, note = self.notes[index] if again else self.notes.pop(index)
        if node in self.ledgers:
            ledger = self.ledgers[node]
            ledger.node_died(note) if isinstance(note, int) else ledger.receive(note)
            self._collect()

    def settle(self, *, backwards=False, twice=False):
        while self.notes:
            index = len(self.notes) - 1 if backwards else 0
            if twice:
                self.deliver(index, again=True)
            self.deliver(index)

    def reachable(self, nodes=None):
        """The ids that a live node could still read, but for those of dead owners."""
        nodes = self.ledgers if nodes is None else nodes
        found = {one for node in nodes for one in self.handles[node]}
        found |= {one for s, r, ids, _ in self.parcels if s in nodes and r in nodes for one in ids}
        work = list(found)
        for outer in work:
            if owner_of(outer) in self.ledgers and outer not in self.freed:
                work += set(self.contents[outer]) - found
                found.update(self.contents[outer])
        return {one for one in found if owner_of(one) in self.ledgers}

    def finish(self):
        while self.parcels:
            self.receive(self.parcels[0])
        for node in self.ledgers:
            self.drop(node, *self.handles[node].elements())
        self.settle()
        assert all(ledger.is_empty() for ledger in self.ledgers.values())
        assert {one for one in self.contents if owner_of(one) in self.ledgers} <= self.freed

    def _collect(self):
        for node, ledger in self.ledgers.items():
            self.notes += ledger.outbox
            self.freed.update(one for one in ledger.unused if owner_of(one) == node)
            self.lost.update((node, one) for one in ledger.lost)
            ledger.outbox.clear(), ledger.unused.clear(), ledger.lost.clear()


@pytest.fixture(params=[{}, {"backwards": True}, {"twice": True}], ids=str)
def world(request):
    """``world.alive()`` delivers everything in one of three ways, and gives what is not freed."""
    world = World()

    def alive():
        world.settle(**request.param)
        return {
            one
            for one in world.contents
            if one not in world.freed and owner_of(one) in world.ledgers
        }

    world.alive = alive
    yield world
    world.finish()


def test_an_object_lives_while_it_has_a_handle_or_is_in_a_message(world):
    x = world.create(OWNER)
    world.copy(OWNER, x)
    parcel = world.send(OWNER, B, x)
    world.drop(OWNER, x, x)
    assert world.alive() == {x}
    world.receive(parcel)
    assert world.alive() == {x}
    world.drop(B, x)
    assert world.alive() == set()


def test_a_borrower_that_is_done_before_its_owner_hears_of_it(world):
    x = world.create(OWNER)
    world.give(OWNER, B, x)
    world.drop(OWNER, x), world.drop(B, x)
    assert world.alive() == set()


def test_borrowers_make_borrowers_and_leave(world):
    x = world.create(OWNER)
    for lender, borrower in [(OWNER, B), (B, C), (C, D)]:
        world.give(lender, borrower, x)
        world.drop(lender, x)
    assert (world.alive(), world.ledgers[OWNER].borrowers(x)) == ({x}, [D])


def test_an_id_that_comes_home_or_comes_twice_is_counted_once(world):
    x = world.create(OWNER)
    (
        world.give(OWNER, B, x, x),
        world.give(B, OWNER, x),
        world.give(B, C, x),
        world.give(OWNER, C, x),
    )
    world.drop(OWNER, x, x), world.drop(B, x, x), world.drop(C, x)
    assert (world.alive(), world.ledgers[OWNER].borrowers(x)) == ({x}, [C])


def test_unwrapping_keeps_only_what_is_kept(world):
    inner = world.create(OWNER)
    middle = world.create(OWNER, inner)
    outer = world.create(OWNER, middle)
    world.give(OWNER, B, outer)
    world.drop(OWNER, inner, middle, outer)
    world.unwrap(B, outer), world.drop(B, outer), world.unwrap(B, middle), world.drop(B, middle)
    assert world.alive() == {inner}


def test_a_borrowed_id_wrapped_by_its_borrower(world):
    x = world.create(OWNER)
    world.give(OWNER, B, x)
    wrapper = world.create(B, x)
    world.give(B, C, wrapper)
    world.drop(OWNER, x), world.drop(B, x), world.unwrap(C, wrapper), world.drop(C, wrapper, x)
    assert world.alive() == {x, wrapper}
    world.unwrap(B, wrapper), world.give(B, C, x), world.drop(B, wrapper, x)
    assert world.alive() == {x}


def test_a_returned_ref_lives_as_long_as_the_result_even_unread(world):
    result, x = world.create(OWNER), world.create(B)
    world.give(B, OWNER, x)
    world.fill(result, (x,)), world.fill(result, (x,))
    world.drop(B, x), world.drop(OWNER, x)
    world.give(OWNER, C, result), world.drop(OWNER, result)
    assert world.alive() == {result, x}
    world.unwrap(C, result), world.drop(C, result)
    assert world.alive() == {x}


def test_a_second_borrowing_is_not_undone_by_the_first_ones_late_release(world):
    x = world.create(OWNER)
    outer = world.create(OWNER, x)
    world.unwrap(B, outer), world.drop(B, x), world.unwrap(B, outer), world.drop(OWNER, x, outer)
    assert world.alive() == {x}


def test_a_late_request_to_borrow_makes_no_entry(world):
    x = world.create(OWNER)
    world.drop(OWNER, x)
    world.notes.append((OWNER, Borrowing(x, B, 1, True)))
    assert world.alive() == set()


def test_a_dead_borrower_or_receiver_counts_as_done(world):
    x, y = world.create(OWNER), world.create(OWNER)
    world.give(OWNER, B, x), world.send(OWNER, B, y), world.drop(OWNER, x, y)
    world.kill(B)
    assert world.alive() == set()


def test_a_dead_owners_objects_are_reported_lost_and_release_their_contents(world):
    x = world.create(OWNER)
    world.give(OWNER, B, x)
    wrapper = world.create(B, x)
    world.give(B, C, wrapper), world.drop(OWNER, x)
    world.kill(B)
    assert (world.alive(), (C, wrapper) in world.lost) == (set(), True)


def test_a_loan_from_a_lender_that_has_died_ends_in_an_error_not_a_hang(world):
    x = world.create(OWNER)
    world.give(OWNER, B, x), world.drop(OWNER, x)
    parcel = world.send(B, C, x)
    world.kill(B)
    assert world.alive() == set()
    world.receive(parcel), world.alive()
    assert (C, x) in world.lost


def test_deep_nesting_is_released_without_recursion():
    ledger = Ledger(OWNER)
    ids = [number * NEXT_TASK for number in range(1, 5000)]
    for inner, outer in zip([None, *ids], ids, strict=False):
        ledger.create(outer)
        if inner:
            ledger.nest(outer, [inner]), ledger.release([inner])
    ledger.release(ids[-1:])
    assert ledger.is_empty()


def run_program(seed, deaths):
    """Take random steps. Nothing reachable is freed, and in the end every table is empty."""
    rng, world = random.Random(seed), World(5)
    # A death may orphan what the dead node had lent and nobody has yet been confirmed to hold.
    at_risk = set()
    for _ in range(300):
        node = rng.choice(list(world.ledgers))
        held = sorted(world.handles[node])
        some = rng.sample(held, min(len(held), rng.randint(1, 3)))
        step = rng.choices(
            ["create", "drop", "send", "receive", "unwrap", "deliver", "kill"],
            [2, 6, 4, 4, 2, 14, deaths],
        )[0]
        if step == "create":
            world.create(node, *some[1:])
        elif step == "drop":
            world.drop(node, *some)
        elif step == "send" and some:
            world.send(node, rng.choice([*world.ledgers]), *some)
        elif step == "receive" and world.parcels:
            world.receive(rng.choice(world.parcels))
        elif step == "unwrap" and some and some[0] in world.reachable() - world.freed:
            world.send(owner_of(some[0]), node, *world.contents[some[0]])
        elif step == "deliver" and world.notes:
            world.deliver(rng.randrange(len(world.notes)), again=rng.random() < 0.2)
        elif step == "kill" and len(world.ledgers) > 2:
            work = [one for _, ids in world.ledgers[node]._loans.values() for one in ids]
            for one in work:
                at_risk.add(one)
                work += set(world.contents[one]) - at_risk
            world.kill(node)
        for one in list(at_risk):
            at_risk.update(world.contents[one])
        assert not (world.reachable() - at_risk) & world.freed, seed

    world.settle()
    for node, handles in world.handles.items():
        gone = {one for one in handles if one in world.freed or owner_of(one) not in world.ledgers}
        assert {(node, one) for one in gone} <= world.lost, seed
    world.finish()


@pytest.mark.parametrize("deaths", [0, 0.3])
def test_random_programs(deaths):
    for seed in range(150):
        run_program(seed, deaths)
