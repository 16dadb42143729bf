"""The worker of dtype-audit. It runs the source that it is sent, and reports what came of it."""

from ..channel import Channel


def serve(channel: Channel) -> None:
    try:
        from .session import Session
    except ImportError as error:
        channel.receive()
        channel.send({"error": f"this environment cannot import numpy: {error}"})
        return
    session = Session()
    for message in channel:
        channel.send(*session.answer(message.body))
