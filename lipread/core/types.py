"""Type aliases for arrays and times."""

from typing import TYPE_CHECKING, Any, TypeAlias

Seconds: TypeAlias = float

if TYPE_CHECKING:
    from numpy.typing import NDArray

    # NumPy's and OpenCV's stubs lose the dtype in most operations, so it is not checked.
    FloatArray: TypeAlias = NDArray[Any]
    IntArray: TypeAlias = NDArray[Any]
    BoolArray: TypeAlias = NDArray[Any]
    Image: TypeAlias = NDArray[Any]  # uint8, (height, width) or (N, height, width)
    Points: TypeAlias = NDArray[Any]  # complex: x + iy, with y pointing down
else:
    # `import lipread` must not import NumPy, which reads its thread limit only once.
    FloatArray = IntArray = BoolArray = Image = Points = Any
