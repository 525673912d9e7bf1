"""Tells a person, by chat, mail or push, when the gateway needs one.

Nothing here is on the call path. `Messenger` runs one worker for each service, which follows the audit record with a
leased cursor, as a sink does. So events outlast a restart, and one replica of a fleet sends each. `events` picks them
from the record, `messages` words them, `plain_text` disarms what an agent wrote, and `service` sends through Apprise.
"""
