"""A seal's quick hash of an event is the one that the bundle format defines."""

import json

import pytest
from hypothesis import given, settings, strategies as st

from cabbage_infra.audit.members import hash_of, hashed

_PLAIN = st.text(st.characters(max_codepoint=127), max_size=8)
_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | _PLAIN | st.text(max_size=3)
_VALUES = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_PLAIN, inner))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.dictionaries(_PLAIN, _VALUES, max_size=3), st.booleans())
def test_any_stored_event_has_the_hash_of_its_fields(fields, is_escaped):
    stored = json.dumps(fields, ensure_ascii=is_escaped).encode()
    assert hashed(stored).sha256 == hash_of(json.loads(stored))


@pytest.mark.parametrize(
    "value",
    [
        *("0.0001", "0.00001", "1e-7", "1E2", "9999999999999998.0", "1e16", "1e400", "-0.0", "-0", "NaN"),
        *("123456789012345678901234567890", r'"\u007f"', r'"\ud800"', r'"\u001f\/"', '"锈病"'),
    ],
)
@pytest.mark.parametrize("name", ["x", "seal"])
def test_values_that_libraries_spell_differently_hash_alike(name, value):
    stored = f'{{"run": "theirs", "{name}": {value}}}'.encode()
    assert hashed(stored, run="ours").sha256 == hash_of(json.loads(stored) | {"run": "ours"})
