"""Reference counting across processes, as a state machine without I/O.

Each object has an *owner*, which keeps it while it has uses of its own or *borrowers*. A use is a
handle, an object that contains it, or a *loan*: every message that carries ids is a loan, and its
sender goes on using them until the receiver *settles* it. The receiver settles once each owner has
confirmed it as a borrower, or it is done with the id. So there is never a gap in which an object
is on its way to someone and nobody is on record for it (Birrell et al., 1993).

The ledger's own messages may be delayed, reordered and repeated. A borrower numbers its requests,
and an owner heeds only the highest number from each.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from rollick.runtime._local.ids import OWNER_MASK


class Borrowing(NamedTuple):
    """To an owner: ``node`` has begun, or ceased, to use an object."""

    object_id: int
    node: int
    number: int
    is_using: bool


class Confirmed(NamedTuple):
    """To a borrower: the owner has heard request ``number``, and whether the object exists."""

    object_id: int
    number: int
    exists: bool


class Settled(NamedTuple):
    """To a lender: the loan is no longer needed."""

    loan: int


Message: TypeAlias = Borrowing | Confirmed | Settled

# A lender and its number for the loan.
_Debt: TypeAlias = tuple[int, int]


class _Claim(NamedTuple):
    """A request that its owner has not confirmed, and the loans that wait for that."""

    number: int
    debts: set[_Debt]


class Ledger:
    """One node's accounts. Methods take events, and leave actions in three lists to be drained.

    Attributes:
        uses: How many uses this node has of each id that it knows.
        outbox: Messages to send, each with its destination.
        unused: Ids that this node has forgotten. If it owned one, the object can go.
        lost: Borrowed ids whose object has ceased to exist.
    """

    def __init__(self, node: int) -> None:
        self.node = node
        self.uses: dict[int, int] = {}
        self.outbox: list[tuple[int, Message]] = []
        self.unused: list[int] = []
        self.lost: list[int] = []
        self._counter = 0
        self._dead: set[int] = set()
        self._contents: dict[int, Sequence[int]] = {}
        # As an owner: each borrower's latest request. One that says "ceased" stays, to outvote an
        # earlier one that is still on its way.
        self._requests: dict[int, dict[int, Borrowing]] = {}
        # As a lender: each open loan's receiver and ids.
        self._loans: dict[int, tuple[int, Sequence[int]]] = {}
        # As a borrower: unconfirmed requests, and how many of them each loan waits for.
        self._claims: dict[int, _Claim] = {}
        self._debts: dict[_Debt, int] = {}

    def create(self, object_id: int) -> None:
        """Open the account of a new object of this node's, with one use."""
        self.uses[object_id] = 1

    def acquire(self, ids: Iterable[int]) -> None:
        """Add a use of each id, asking to borrow those that are new here."""
        uses = self.uses
        for object_id in ids:
            if object_id in uses:
                uses[object_id] += 1
                continue
            uses[object_id], owner = 1, object_id & OWNER_MASK
            if owner == self.node or owner in self._dead:
                self.lost.append(object_id)
            else:
                self._claims[object_id] = _Claim(self._tell_owner(object_id, True), set())

    def release(self, ids: Iterable[int]) -> None:
        """Drop a use of each id."""
        uses, work = self.uses, list(ids)
        for object_id in work:  # It grows as containers go, however deep they nest.
            uses[object_id] -= 1
            if not uses[object_id] and not (
                object_id in self._requests and self.borrowers(object_id)
            ):
                work += self._forget(object_id)

    def nest(self, outer: int, inner: Sequence[int]) -> None:
        """Say which ids the value of ``outer`` now holds. They are used for as long as it is."""
        before = self._contents.pop(outer, ())
        if inner:
            self.acquire(inner)
            self._contents[outer] = inner
        self.release(before)

    def lend(self, ids: Sequence[int], receiver: int) -> int:
        """Keep ids in use while a message takes them to ``receiver``. Return the loan's number."""
        self._counter += 1
        if receiver not in self._dead:
            self.acquire(ids)
            self._loans[self._counter] = receiver, ids
        return self._counter

    def accept(self, ids: Sequence[int], lender: int, loan: int) -> None:
        """Add a use of each id that has come in a message, and settle the loan when it is safe."""
        self.acquire(ids)
        debt = lender, loan
        claims = [self._claims[one] for one in set(ids) if one in self._claims]
        for claim in claims:
            claim.debts.add(debt)
        if claims:
            self._debts[debt] = len(claims)
        else:
            self._send(lender, Settled(loan))

    def receive(self, message: Message) -> None:
        """Act on another ledger's message."""
        if isinstance(message, Settled):
            self.release(self._loans.pop(message.loan, (0, ()))[1])
        elif isinstance(message, Borrowing):
            self._on_request(message)
        elif (claim := self._claims.get(message.object_id)) and claim.number == message.number:
            self._close_claim(message.object_id)
            if not message.exists:
                self.lost.append(message.object_id)

    def node_died(self, node: int) -> None:
        """Count a dead borrower as done, and a dead owner's objects as lost."""
        if node in self._dead:
            return
        self._dead.add(node)
        for object_id in [one for one in self.uses if one & OWNER_MASK == node]:
            self._close_claim(object_id)
            self.lost.append(object_id)
        borrowed = [one for one, requests in self._requests.items() if node in requests]
        self.acquire(borrowed)
        for object_id in borrowed:
            del self._requests[object_id][node]
        self.release(borrowed)
        for loan in [loan for loan, (receiver, _) in self._loans.items() if receiver == node]:
            self.release(self._loans.pop(loan)[1])

    def borrowers(self, object_id: int) -> list[int]:
        """Return the nodes that are using one of this node's objects."""
        return [node for node, last in self._requests.get(object_id, {}).items() if last.is_using]

    def is_empty(self) -> bool:
        """Tell whether every table is empty."""
        tables = self.uses, self._contents, self._requests, self._loans, self._claims, self._debts
        return not any(tables)

    def _on_request(self, request: Borrowing) -> None:
        object_id, node, number, is_using = request
        exists = object_id in self.uses
        if is_using:
            self._send(node, Confirmed(object_id, number, exists))
        if exists and node not in self._dead:
            requests = self._requests.setdefault(object_id, {})
            if node not in requests or requests[node].number < number:
                requests[node] = request
            # A use that comes and goes forgets the object if nothing else holds it.
            self.uses[object_id] += 1
            self.release((object_id,))

    def _forget(self, object_id: int) -> Sequence[int]:
        del self.uses[object_id]
        self.unused.append(object_id)
        if object_id & OWNER_MASK == self.node:
            self._requests.pop(object_id, None)
        else:
            self._close_claim(object_id)
            self._tell_owner(object_id, False)
        return self._contents.pop(object_id, ())

    def _close_claim(self, object_id: int) -> None:
        claim = self._claims.pop(object_id, None)
        for debt in claim.debts if claim else ():
            self._debts[debt] -= 1
            if not self._debts[debt]:
                del self._debts[debt]
                self._send(debt[0], Settled(debt[1]))

    def _tell_owner(self, object_id: int, is_using: bool) -> int:
        self._counter += 1
        self._send(object_id & OWNER_MASK, Borrowing(object_id, self.node, self._counter, is_using))
        return self._counter

    def _send(self, node: int, message: Message) -> None:
        if node not in self._dead:
            self.outbox.append((node, message))
