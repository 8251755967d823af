"""The back end for one machine: no daemon, no port, and no file with a name.

Every process is a *node*, which owns the objects that it created. Workers are joined by socket
pairs to the *hub*, a part of the driver that schedules calls and passes messages on.
"""
