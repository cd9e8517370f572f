import pytest

from tests.support.hosts import Command


@pytest.fixture
def start():
    """Starts commands, and ends those that are left."""
    commands = []

    def start_command(folder, *words):
        commands.append(Command(folder, *map(str, words)))
        return commands[-1]

    yield start_command
    for command in commands:
        command.kill()
