from hypothesis import given
from hypothesis import strategies as st

from orchestrator.scratch import owned_name
from orchestrator.store import items
from orchestrator.store.eviction import KEPT_OF_A_SERIES, Evictor, Stock, take_stock, unwanted
from orchestrator.store.items import Label

RUN = owned_name()


@st.composite
def stocks(draw):
    stock = []
    for number in range(draw(st.integers(0, 12))):
        label = Label(
            size_bytes=draw(st.integers(0, 9)),
            needs=draw(st.none() | st.sampled_from([*map(str, range(number)), "lost"])),
            only_for=draw(st.sampled_from([None, None, RUN])),
        )
        label = draw(st.sampled_from([label, label, label, None]))
        stock.append(Stock(str(number), label, draw(st.integers(0, 5)), draw(st.sampled_from([False, False, True]))))
    return stock


@given(stocks(), st.integers(0, 40))
def test_the_cap_holds_and_nothing_loses_what_it_needs(stock, cap):
    going = [item.name for item, _ in unwanted(stock, max_bytes=cap)]
    kept = [item for item in stock if item.name not in going]
    pinned = {item.name for item in stock if item.in_use}
    for item in reversed(stock):
        needs = item.label and item.label.needs
        pinned |= {needs} if item.name in pinned else set()
        if needs in going:
            assert item.name in going[: going.index(needs)]
    assert pinned.isdisjoint(going)
    sizes = {item.name: item.label.size_bytes for item in kept if item.label}
    assert sum(sizes.values()) <= max(cap, sum(sizes.get(name, 0) for name in pinned))


def test_the_oldest_of_a_series_and_what_an_ended_run_kept_go():
    stock = [Stock(f"v{n}", Label(size_bytes=1, series="s"), n, False) for n in range(KEPT_OF_A_SERIES + 1)]
    stock.append(Stock("temporary", Label(size_bytes=1, only_for=RUN), 99, False))
    assert [item.name for item, _ in unwanted(stock, max_bytes=99)] == ["v0"]
    assert [item.name for item, _ in unwanted(stock, max_bytes=99, ended=RUN)] == ["v0", "temporary"]
    assert [item.name for item, _ in unwanted(stock, max_bytes=KEPT_OF_A_SERIES)] == ["v0", "temporary"]


def test_an_item_that_comes_into_use_meanwhile_stays_with_what_it_needs():
    items.put("parent").seal(Label(size_bytes=1))
    items.put("child").seal(Label(size_bytes=1, needs="parent"))
    going = [item for item, _ in unwanted(take_stock(), max_bytes=0)]
    held, evictor = items.hold("child"), Evictor(lambda _: True)
    assert list(map(evictor.evict, going)) == [False, False]
    held.release()
    assert list(map(Evictor(lambda _: True).evict, going)) == [True, True]
    assert take_stock() == []
