def told(messages):
    """Each message's id, without the app's name, and all that it says. None lacks a hint."""
    assert all(message.hint for message in messages)
    return {message.id.partition(".")[2]: str(message) for message in messages}
