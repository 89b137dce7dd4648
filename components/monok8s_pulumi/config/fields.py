"""The stack's keys, as the reader and the reference see them."""

from functools import cache

from msgspec import inspect

from monok8s.base import schema
from monok8s_pulumi.config.rollout import READ_AS


@cache
def fields_of(struct: type) -> dict[str, schema.Field]:
    fields = dict(schema.fields_of(struct))
    for key, read_as in READ_AS.get(struct, {}).items():
        shape = schema.shape_of(inspect.type_info(read_as))
        fields[key] = fields[key]._replace(shape=shape._replace(description=fields[key].shape.description))
    return fields
