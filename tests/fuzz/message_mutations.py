"""Changes a protobuf message field by field, so that it still parses and its values are what is tested."""

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from tests.fuzz.mutations import FLOATS, INTEGERS, changed_text, mutate_bytes


def mutate_message(kind):
    """For a protobuf message of this class."""

    def mutate(data, other, rng):
        if rng.random() < 0.1:
            return mutate_bytes(data or other, other, rng)
        try:
            message = kind.FromString(data)
        except DecodeError:  # our own reader took it, and protobuf's does not
            return mutate_bytes(data, other, rng)
        for _ in range(rng.choice((1, 1, 2, 3))):
            _change_message(message, rng)
        return message.SerializeToString()

    return mutate


def _change_message(message, rng, depth=0):
    present = [field for field, _ in message.ListFields()]
    fields = present if present and rng.random() < 0.85 else list(message.DESCRIPTOR.fields)
    if not fields or depth > 8:
        return
    inner = [field for field in fields if field.message_type]
    field = rng.choice(inner if inner and rng.random() < 0.7 else fields)
    value = getattr(message, field.name)
    if depth and rng.random() < 0.05:
        message.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        _change_map(value, field.message_type.fields_by_name, rng, depth)
    elif field.is_repeated:
        _change_list(value, field, rng, depth)
    elif field.message_type:
        _change_message(value, rng, depth + 1)
    else:
        setattr(message, field.name, _scalar(field, value, rng))


def _change_map(items, entry, rng, depth):
    key = rng.choice([*sorted(items), _scalar(entry["key"], entry["key"].default_value, rng)])
    if entry["value"].message_type:
        _change_message(items[key], rng, depth + 1)
    else:
        items[key] = _scalar(entry["value"], items[key], rng)


def _change_list(items, field, rng, depth):
    if not items and field.message_type:
        items.add()
    elif not items:
        items.append(_scalar(field, "" if field.type == field.TYPE_STRING else 0, rng))
    at, kind = rng.randrange(len(items)), rng.random()
    if kind < 0.08:
        del items[at]
    elif kind < 0.16:
        items.extend([items[at]] * rng.choice((1, 1, 70)))
    elif field.message_type:
        _change_message(items[at], rng, depth + 1)
    else:
        items[at] = _scalar(field, items[at], rng)


_SPANS = {
    FieldDescriptor.CPPTYPE_INT32: range(-(1 << 31), 1 << 31),
    FieldDescriptor.CPPTYPE_UINT32: range(1 << 32),
    FieldDescriptor.CPPTYPE_INT64: range(-(1 << 63), 1 << 63),
    FieldDescriptor.CPPTYPE_UINT64: range(1 << 64),
    FieldDescriptor.CPPTYPE_ENUM: range(-1, 100),
}


def _scalar(field, value, rng):
    if span := _SPANS.get(field.cpp_type):
        return rng.choice([n for n in (*INTEGERS, *[value + 1, value - 1, value * 1000] * 3) if n in span])
    if field.type == field.TYPE_STRING:
        return changed_text(value, rng)
    if field.type == field.TYPE_BYTES:
        return mutate_bytes(value or bytes(8), value or bytes(8), rng)
    return not value if field.type == field.TYPE_BOOL else rng.choice(FLOATS)
