from hypothesis import given
from hypothesis import strategies as st

from property_tests.core_strategies import BACKENDS, offers, one_of, requirements
from reconciler.core.selection.index import OfferIndex
from reconciler.core.selection.match import failures, matches
from reconciler.core.selection.requirements import Requirement, Shape

catalogs = st.lists(offers(), max_size=10).map(lambda drawn: OfferIndex(drawn, BACKENDS))
CONSTRAINTS = ("max_price", "spot", "backends", "regions", "zones", "instance_types", "mounts", "multinode")


@given(catalogs, requirements)
def test_the_index_finds_what_the_predicate_does_cheapest_first(index, wanted):
    found = list(index.cheapest_first(index.matching(wanted)))
    assert found == [offer for offer in index.offers if matches(offer, wanted, BACKENDS)]
    assert [offer.price for offer in found] == sorted(offer.price for offer in found)


@given(catalogs, requirements)
def test_each_filter_of_the_index_removes_the_offers_that_fail_it(index, wanted):
    filters = dict(index.filters(wanted))
    for position, offer in enumerate(reversed(index.offers)):
        assert {name for name, mask in filters.items() if not mask >> position & 1} == set(
            failures(offer, wanted, BACKENDS)
        )


@given(catalogs, requirements, one_of(*CONSTRAINTS, *Shape._fields))
def test_adding_a_constraint_never_adds_an_offer(index, wanted, field):
    if field in CONSTRAINTS:
        without = wanted._replace(**{field: Requirement._field_defaults[field]})
    else:
        without = wanted._replace(shape=wanted.shape._replace(**{field: Shape._field_defaults[field]}))
    assert index.matching(wanted) & ~index.matching(without) == 0
