"""Protobuf's text format."""

from google.protobuf import text_format

from tfthaw.errors import FormatError
from tfthaw.importer.formats.messages import message_class


def text_to_binary(name: str, text: bytes) -> bytes:
    message = message_class(f"declared.{name}")()
    try:
        text_format.Merge(text.decode("utf-8-sig"), message, allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(f"the text is not a valid {name}: {error}") from None
    return message.SerializeToString()
