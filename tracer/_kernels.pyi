def linear(
    parallel_for: int,
    rows: int,
    depth: int,
    features: int,
    x: int,
    x_step: int,
    weight: int,
    weight_step: int,
    bias: int,
    out: int,
    /,
) -> None: ...
