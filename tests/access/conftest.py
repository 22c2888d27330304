import pytest

from tests.support.accounts import Person


@pytest.fixture
def person(stack):
    made = []

    def make(**options):
        made.append(Person(stack.access, **options))
        return made[-1]

    yield make
    for each in made:
        each.http.close()
