"""Which symbols are PyTorch's, and how to show one to a person."""

import re

import pycxxfilt

TORCH_SYMBOL = re.compile(
    rb"""
    (?:aoti_)?torch_              # The stable C ABI.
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

LONGEST_DEMANGLED = 2000
"""The demangler recurses, so a longer name could overflow the stack."""


def is_torch_symbol(mangled: str) -> bool:
    return TORCH_SYMBOL.match(mangled.encode(errors="replace")) is not None


def demangled(mangled: str) -> str:
    """The name as C++ writes it, or unchanged if it is no C++ name."""
    if not mangled.startswith("_Z") or len(mangled) > LONGEST_DEMANGLED:
        return mangled
    try:
        return pycxxfilt.demangle(mangled) or mangled
    except ValueError:
        return mangled
