from torch import Tensor

def use_torch_threads(address: int, /) -> None: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...
def instruction_set() -> str: ...
def broadcast(
    operation: int,
    boxes: tuple[Tensor, ...],
    sinks: tuple[Tensor | None, ...],
    program: bytes,
    intersection_temp: float | Tensor,
    volume_temp: float | Tensor,
    gumbel_shift: bool,
    values: Tensor | None,
    saved: Tensor | None,
    upstream: Tensor | None,
    temperature_gradient: Tensor | None,
    /,
) -> None: ...
