"""The kinds of message. A message is a tuple that starts with one, for speed."""

# Around any other message, on one link.
LOAN = 0  # loan number, ids, message

# From a node to the hub.
SUBMIT = 1  # RUN message, terms, actor id or None
ROUTE = 2  # node, message
CANCEL = 3  # task id, force, recursive
KILL = 4  # actor id, no restart, reason
RELEASE = 5  # actor id
BLOCKED = 6  # whether the running task is waiting
RETURNED = 7  # ids of tasks that were queued here and will not run; none, to say hello

# From a worker to the hub, which passes them on to the task's owner.
DONE = 8  # task id, a payload for each result, verdict
YIELDED = 9  # task id, position, payload

# Either way.
DEFINE = 10  # definition id, payload, import path
ASK = 11  # asking node, question id, name, arguments
ANSWER = 12  # question id, answer or exception

# From the hub to a worker.
RUN = 13  # task id, definition id or method name, arguments, dependencies, returns, what to retry
ASSIGN = 14  # GPU ids
BECOME_ACTOR = 15  # actor id, how many calls may run at once
INTERRUPT = 16  # task id, recursive
RECALL = 17  # (return the tasks that have not started)
RETIRE = 18  # (exit, once nothing depends on this process)
DIED = 19  # node

# From a node to a node.
LEDGER = 20  # a ledger's message
FETCH = 21  # object id, asking node
VALUE = 22  # object id, payload
FREE = 23  # object id
WITHDRAW = 24  # task id, force, recursive

# About pipes, to the hub, which passes PIPED on.
NEW_PIPE = 25  # the id of one end
CLOSE_PIPE = 26  # end
PIPED = 27  # the receiving end, and a payload unless the other end has closed

# The verdicts of DONE.
QUICK, SLOW, FAILED, RETRIABLE = range(4)
