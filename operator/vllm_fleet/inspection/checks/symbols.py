"""Which symbols are PyTorch's, and how to show one to a person."""

import re

import pycxxfilt

TORCH_SYMBOL = re.compile(
    rb"""
    (?:aoti_)?torch_              # The stable C ABI.
    | (?:_Z\d+)? THC?P[A-Z][a-z]  # Its Python bindings, such as THPVariable_Wrap.
    | _ZN8pybind116detail11type_casterIN (?: 3c10 | 2at )
    | _Z
      (?: T[CHISTVW] | G[RV]      # Vtables, typeinfo, thread-local wrappers and guards.
        | T[chv][hnv0-9_]{2,40}_  # Thunks.
      )?
      Z{0,4}                      # A static variable of a function.
      N r?V?K?[RO]?               # A nested name, with a method's qualifiers.
      (?: 3c10 | 4c10d | 2at | 5torch | 6caffe2 )
    """,
    re.VERBOSE,
)
"""Matches the start of a name. One that only takes or returns PyTorch's types is somebody else's."""

LONGEST_DEMANGLED = 1000
MOST_BACK_REFERENCES = 24
BACK_REFERENCE = re.compile(r"[ST][0-9A-Z]*_")
PACK_EXPANSION = re.compile(r"Dp|sp")


def demangled(mangled: str) -> str:
    """The name as C++ writes it, or unchanged if it is no C++ name or too intricate."""
    if not mangled.startswith("_Z") or _may_explode(mangled):
        return mangled
    try:
        return pycxxfilt.demangle(mangled) or mangled
    except ValueError:
        return mangled


def _may_explode(mangled: str) -> bool:
    """Each back-reference can double the result, and each expansion of a pack (J) can multiply it."""
    return (
        len(mangled) > LONGEST_DEMANGLED
        or len(BACK_REFERENCE.findall(mangled)) > MOST_BACK_REFERENCES
        or ("J" in mangled and PACK_EXPANSION.search(mangled) is not None)
    )
