"""Our quicker dataclasses against Python's own."""

import pickle
from dataclasses import FrozenInstanceError, dataclass, field, fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.core.model.frozen import frozen, immutable, maker_of
from reconciler.core.model.machines import SshAddress
from reconciler.core.model.requests import JobLabel, LaunchRequest, Marks

values = st.tuples(*[st.sampled_from([0, 1.0, 1, "a", None, (1, "b")])] * 3)


def kinds(decorator):
    @decorator
    class Three:
        plain: object
        hidden: object = field(repr=False)
        ignored: object = field(compare=False)

    @decorator
    class One:
        plain: object

    @decorator
    class Empty:
        pass

    class Child(One):
        pass

    return lambda given: [Three(*given), One(given[0]), Child(given[0]), Empty(), given, given[0]]


THEIRS = kinds(dataclass(frozen=True, slots=True))


@pytest.mark.parametrize("ours", [kinds(frozen), kinds(immutable)], ids=["frozen", "immutable"])
@given(values, values)
def test_they_print_compare_and_hash_alike(ours, first, second):
    def seen(make):
        both = [*make(first), *make(second)]
        return repr(both), [(one == other, one != other) for one in both for other in both], len(set(both))

    assert seen(ours) == seen(THEIRS)


def test_what_a_plugin_is_handed_is_a_frozen_dataclass():
    @dataclass(frozen=True)
    class Tagged(SshAddress):
        tag: str = ""

    address = SshAddress("host", private_key="secret")
    assert pickle.loads(pickle.dumps(address)) == replace(address) == address and "secret" not in repr(address)
    assert Tagged("host", tag="a") != Tagged("host", tag="b")
    with pytest.raises(FrozenInstanceError):
        address.port = 22


@given(values)
def test_a_maker_gives_what_its_class_would(given):
    marks = Marks("team", "0" * 32, "pool", 0, 1, 2.5)
    for kind, arguments, named in (
        (Marks, ("team", "token", "pool", *given), {}),
        (LaunchRequest, (marks, *given), {"together": 2}),
        (JobLabel, ("id", "fit", "task", *given), {"gpus": ("0",)}),
    ):
        made, plain = maker_of(kind)(*arguments, **named), kind(*arguments, **named)
        assert (type(made), made, repr(made)) == (kind, plain, repr(plain))
        assert pickle.loads(pickle.dumps(made)) == replace(made) == plain
        with pytest.raises(FrozenInstanceError):
            setattr(made, fields(kind)[0].name, "other")
