"""Shortcuts through the slow parts of the SDKs. None may change a result.

The SDKs walk each request and build each reply in Python, guided by type hints. For plain data the walk changes
nothing, and pydantic encodes and builds the same things several times faster. Each shortcut checks that the SDK is as
expected, and otherwise steps aside. The tests compare the two paths, and fail when a shortcut is not in use.

Private names used: the methods and helpers in the tables of `stainless` and `gemini`; a stream's `_iterator` and
`_cast_to`; a client's `_strict_response_validation` and `_middleware`; and google-genai's `segments` and
`_from_response`.
"""
