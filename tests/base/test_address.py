import pytest

from amq.base.address import Address


@pytest.mark.parametrize(
    ("text", "known", "address"),
    [
        ("bob", {}, Address("bob")),
        ("bob@infra", {}, Address("bob", project="infra")),
        ("bob@infra:qa", {}, Address("bob", session="qa", project="infra")),
        ("bob@qa", {"project": ""}, Address("bob", session="qa")),
    ],
)
def test_an_address_is_printed_as_it_is_typed(text, known, address):
    assert Address.parse(text, **known) == address
    assert str(address) == text


def test_a_header_gives_back_the_return_address_that_was_put_into_it():
    addresses = {Address("bob", session="qa"), Address("bob", project="qa"), Address("bob", session="qa", project="x")}
    assert len(addresses) == 3
    assert {Address.for_reply(address.reply_keys()) for address in addresses} == addresses
    assert Address.for_reply({"from": "bob"}) is None
