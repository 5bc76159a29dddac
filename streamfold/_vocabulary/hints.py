"""`Self` and `Unpack`, which Python 3.10 lacks, in a form that `typing.get_type_hints` can resolve."""

import sys
from typing import TYPE_CHECKING, Any

if sys.version_info >= (3, 11):
    from typing import Self, Unpack
elif TYPE_CHECKING:
    from typing_extensions import Self, Unpack
else:
    Self = Any

    class Unpack:
        def __class_getitem__(cls, _: object) -> Any:
            return Any


__all__ = ["Self", "Unpack"]
