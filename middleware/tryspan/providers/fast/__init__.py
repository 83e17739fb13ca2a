"""Shortcuts through the slow parts of the SDKs. None may change a result.

Each checks that the SDK is as expected and that nobody has patched what it goes around, and otherwise steps aside. The
tests compare the two paths, and fail when a shortcut is not in use.

Private names used: the methods in the table of `stainless`; a stream's `_iterator` and `_cast_to`; a client's
`_strict_response_validation` and `_middleware`; `openapi_dumps` and `parse_response_json`; and
google-genai's `segments`.
"""
